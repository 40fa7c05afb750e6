# Writes a password, once, and the NATS servers' configuration into the folder $1.
set -eu
cd "$1"
[ -s password ] || python -c 'import secrets; print("p" + secrets.token_hex(24))' >password
password=$(cat password)
cat >nats.conf <<END
listen: "0.0.0.0:4222"
jetstream { store_dir: "/data" }
authorization { user: prefixhunter, password: "$password" }
cluster {
  name: prefixhunter
  listen: "0.0.0.0:6222"
  authorization { user: route, password: "$password" }
  routes: [
    "nats://route:$password@nats-1:6222"
    "nats://route:$password@nats-2:6222"
    "nats://route:$password@nats-3:6222"
  ]
}
END
