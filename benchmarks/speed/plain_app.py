"""The yardstick for HTTP: what FastAPI gives when it is used in the ordinary way."""

from fastapi import FastAPI, WebSocket
from pydantic import BaseModel, IPvAnyAddress, TypeAdapter


class Record(BaseModel):
    start: float
    end: float
    src_addr: IPvAnyAddress
    dst_addr: IPvAnyAddress
    src_port: int
    dst_port: int
    proto: int
    tcp_flags: int
    packets: int
    bytes: int
    sampling_rate: int


app = FastAPI()
app.state.accepted = 0
RECORDS = TypeAdapter(list[Record])


@app.post("/v1/flows")
async def post(records: list[Record]) -> dict[str, int]:
    app.state.accepted += len(records)
    return {"accepted": len(records)}


@app.websocket("/v1/flows")
async def stream(socket: WebSocket) -> None:
    await socket.accept()
    async for message in socket.iter_bytes():
        await socket.send_json(await post(RECORDS.validate_json(message)))


@app.post("/empty")
async def empty() -> None:
    pass


@app.get("/accepted")
async def accepted() -> int:
    return app.state.accepted
