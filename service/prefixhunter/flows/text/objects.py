"""Finds the records in JSON: one object, an array, lines, or an array under a known key."""

# ruff: noqa: SIM109 (Numba compiles `in` to a loop over a tuple)

from numpy import uint64 as at

from prefixhunter.flows.text.cells import Array
from prefixhunter.kernel import borrowing, inlined

MAX_DEPTH = 32
_ROOT = 1  # the first state of the vocabulary's machine
_QUOTE, _COMMA, _DOT, _COLON, _BACKSLASH, _NEWLINE = b'",.:\\\n'
_OPEN, _CLOSE, _OPEN_ARRAY, _CLOSE_ARRAY = b"{}[]"
_READING, _DONE, _BROKEN, _DEEP, _WRAPPER = range(5)


@inlined
def _string_end(data: Array, i: int) -> int:
    """The closing quote; or else the end of the line or of the data, as no string holds one."""
    while i < len(data):
        c = data[at(i)]
        if c == _QUOTE or c == _NEWLINE:
            break
        i += 1
        if c == _BACKSLASH and i < len(data) and data[at(i)] != _NEWLINE:
            i += 1
    return i


@borrowing
def scan_objects(
    data: Array,
    i: int,
    final: bool,
    moves: Array,
    slot_of_state: Array,
    marks: Array,
    wrappers: Array,
    spans: Array,
    seen: Array,
    rows: Array,
    parents: Array,
    malformed: int,
    too_deep: int,
) -> tuple[int, int]:
    """Note the cells of records from `i` on, and in `rows` each one's format, fault and offset.

    Stops when `rows` is full or, unless `final`, before a record that is not yet whole. Returns
    the number of records and where to go on. Nothing is remembered between records, so a broken
    one costs no other. `parents` is scratch space for MAX_DEPTH + 1 states.
    """
    size, count = len(data), 0
    while count < rows.shape[1]:
        opened = 0
        while i < size and opened <= MAX_DEPTH:
            c = data[at(i)]
            if not (
                c <= 32 or (c == _COMMA or c == _OPEN_ARRAY or c == _CLOSE_ARRAY or c == _CLOSE)
            ):
                break
            opened += 1 if c == _OPEN_ARRAY else -1 if c == _CLOSE_ARRAY and opened else 0
            i += 1
        if i == size and opened <= MAX_DEPTH:
            break
        begin, format_, known, depth = i, 0, False, 1
        is_object = opened <= MAX_DEPTH and data[at(i)] == _OPEN
        outcome = _READING if is_object else _BROKEN if opened <= MAX_DEPTH else _DEEP
        parents[1] = _ROOT
        i += is_object
        while outcome == _READING:
            while i < size and (data[at(i)] == _COMMA or data[at(i)] <= 32):
                i += 1
            c = data[at(i)] if i < size else 0
            if c != _QUOTE:
                depth -= 1
                outcome = _BROKEN if c != _CLOSE else _READING if depth else _DONE
                i += c == _CLOSE
                continue
            state = parents[at(depth)]
            i += 1
            while i < size and data[at(i)] > _QUOTE and data[at(i)] != _BACKSLASH:
                state = moves[state, data[at(i)]]
                i += 1
            if i < size and data[at(i)] != _QUOTE:  # a key with a space or an escape
                stop = _string_end(data, i)
                for k in range(i, stop):
                    state = moves[state, data[at(k)]]
                i = stop
            closed = i < size and data[at(i)] == _QUOTE
            i += closed
            while i < size and data[at(i)] <= 32:
                i += 1
            if not (closed and i < size and data[at(i)] == _COLON):
                outcome = _BROKEN
                break
            i += 1
            while i < size and data[at(i)] <= 32:
                i += 1
            c = data[at(i)] if i < size else 0
            slot, first = slot_of_state[state], i
            if c == _QUOTE:
                first += 1
                stop = _string_end(data, first)
                if stop == size or data[at(stop)] != _QUOTE:
                    i, outcome = stop, _BROKEN
                    break
                i = stop + 1
            elif c == _OPEN:
                if data[at(i - 1)] == _NEWLINE or depth == MAX_DEPTH:  # the next line's record
                    outcome = _DEEP if depth == MAX_DEPTH else _BROKEN
                    break
                depth += 1
                parents[depth] = moves[state, _DOT]
                i += 1
                stop = i
            elif c == _OPEN_ARRAY:
                if slot >= 0 and wrappers[slot] and not known:
                    outcome = _WRAPPER
                    break
                level = depth + 1
                i += 1
                while level > depth and outcome == _READING:
                    c = data[at(i)] if i < size else 0
                    if c == _QUOTE:
                        i = _string_end(data, i + 1)
                    if i == size or (c == _OPEN and data[at(i - 1)] == _NEWLINE):
                        outcome = _BROKEN
                        break
                    if c == _OPEN or c == _OPEN_ARRAY:
                        level += 1
                    elif c == _CLOSE or c == _CLOSE_ARRAY:
                        level -= 1
                    outcome = _DEEP if level > MAX_DEPTH else _READING
                    i += 1
                stop = i
            else:
                while i < size and data[at(i)] > _COMMA - 2 and data[at(i)] != _COMMA:
                    if data[at(i)] == _CLOSE:
                        break
                    i += 1
                stop = i
                if stop == first:
                    outcome = _BROKEN
                elif c == 110 and stop - first == 4 and data[at(first + 1)] == 117:  # null
                    stop = first
            if slot >= 0:
                if not seen[at(slot)]:
                    seen[slot] = True
                    for row in range(spans.shape[1]):
                        spans[slot, row, 0] = spans[slot, row, 1] = 0
                spans[at(slot), at(count), 0], spans[at(slot), at(count), 1] = first, stop
                format_, known = max(format_, marks[at(slot)]), True
        if outcome == _WRAPPER:
            continue
        if outcome != _DONE:  # go on at the next object that follows a comma or starts a line
            last = 0
            for k in range(begin, i):
                last = data[k] if data[k] > 32 or data[k] == _NEWLINE else last
            while i < size:
                c = data[at(i)]
                if (c == _OPEN and (last == _COMMA or last == _NEWLINE)) or (
                    c == _NEWLINE and not is_object
                ):
                    break
                last = c if c > 32 or c == _NEWLINE else last
                i += 1
            if i == size and not final and outcome == _BROKEN:
                return count, begin
        rows[0, count], rows[2, count] = format_, begin
        rows[1, count] = 0 if outcome == _DONE else too_deep if outcome == _DEEP else malformed
        count += 1
    return count, i
