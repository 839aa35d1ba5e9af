"""Writes the files that the Lua loaders would have saved."""

import struct

TYPES = {
    "uint8": "Byte",
    "int8": "Char",
    "int16": "Short",
    "int32": "Int",
    "int64": "Long",
    "float32": "Float",
    "float64": "Double",
}


class Saved:
    """Writes Torch7's format. A tuple is a view: (storage, sizes, strides, offset)."""

    def __init__(self, value, ascii=False):
        self.ascii, self.data, self.seen = ascii, b"", {}
        self.object(value)

    def numbers(self, code, *values):
        self.data += (
            " ".join(map(str, values)).encode() + b"\n" if self.ascii else struct.pack(f"<{len(values)}{code}", *values)
        )

    def text(self, value):
        self.numbers("i", len(value.encode()))
        self.data += value.encode() + b"\n" * (self.ascii and value != "")

    def object(self, value):
        tag = {type(None): 0, int: 1, float: 1, str: 2, dict: 3, bool: 5}.get(type(value), 4)
        self.numbers("i", tag)
        if tag in (1, 5):
            self.numbers("d" if tag == 1 else "i", value if tag == 1 else int(value))
        elif tag == 2:
            self.text(value)
        elif tag:
            known = id(value) in self.seen
            self.numbers("i", self.seen.setdefault(id(value), len(self.seen) + 1))
            if not known:
                self.body(value)

    def body(self, value):
        if isinstance(value, dict):
            self.numbers("i", len(value))
            for pair in value.items():
                self.object(pair[0]), self.object(pair[1])
        elif isinstance(value, tuple):
            self.text("V 1"), self.text(f"torch.{TYPES[value[0].dtype.name]}Tensor")
            self.numbers("i", len(value[1])), self.numbers("q", *value[1]), self.numbers("q", *value[2])
            self.numbers("q", value[3]), self.object(value[0])
        else:
            self.text("V 1"), self.text(f"torch.{TYPES[value.dtype.name]}Storage")
            self.numbers("q", len(value))
            if value.itemsize == 1:  # raw in both modes
                self.data += value.tobytes() + b"\n" * self.ascii
            else:
                self.numbers(value.dtype.char.replace("l", "q"), *value.tolist())
