"""The state of an upgrade as a list of records, by docs/upgrade-state.md."""

import re

FIELD = re.compile(rb" ([^ :=\n]+)(?:=([^ \n]*)|:(\d+)=)")

# Values are Latin-1, so that each character stands for a byte.
Record = tuple[str, dict[str, str]]


def parse(text: bytes) -> list[Record]:
    records, at = [], 0
    while at < len(text):
        kind = re.compile(rb"[^ \n]*").match(text, at)
        assert kind
        fields, at = {}, kind.end()
        while field := FIELD.match(text, at):
            at = field.end() + int(field[3] or 0)
            value = text[field.end():at] if field[3] else field[2]
            fields[field[1].decode()] = value.decode("latin-1")
        assert text[at:at + 1] == b"\n", f"record {len(records) + 1} does not end"
        records.append((kind[0].decode(), fields))
        at += 1
    return records


def write(records: list[Record]) -> bytes:
    def field(key: str, value: str) -> str:
        length = "" if re.fullmatch("[!-~]*", value) else f":{len(value)}"
        return f" {key}{length}={value}"

    return "".join(kind + "".join(field(*each) for each in fields.items()) + "\n"
                   for kind, fields in records).encode("latin-1")
