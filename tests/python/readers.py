"""Readers of snapshots, tables and workflows that follow only docs/formats.md."""

import collections
import io
import json
import struct

import numpy as np
import pyarrow as pa
import xxhash

Snapshot = collections.namedtuple("Snapshot", "generation kind meta parts")
Entry = collections.namedtuple("Entry", "row state count clock")


class Part(io.BytesIO):
    def get(self, code):
        return struct.unpack("<" + code, self.read(struct.calcsize(code)))[0]

    def array(self, item):
        return [item() if callable(item) else self.get(item) for _ in range(self.get("Q"))]

    def numbers(self, dtype, *shape):
        size = np.dtype(dtype).itemsize * int(np.prod(shape))
        return np.frombuffer(self.read(size), dtype).reshape(shape)

    def string(self):
        return self.read(self.get("Q"))

    def text(self):
        return self.string().decode()

    def leb128(self):
        byte = self.get("B")
        return byte if byte < 128 else byte - 128 + (self.leb128() << 7)

    def is_done(self):
        return self.tell() == len(self.getvalue())

    def rest(self, item):
        items = []
        while not self.is_done():
            items.append(item())
        return items


def read_generation(folder, generation):
    """Gives None unless it is intact."""
    first, _, rest = (folder / f"manifest-{generation:08}.hr").read_bytes().partition(b"\n")
    if first != b"headrace-snapshot " + xxhash.xxh3_64_hexdigest(rest).encode():
        return None
    manifest, parts = json.loads(rest), {}
    assert (manifest["layout"], manifest["version"]) == (1, 1)
    for part in manifest["parts"]:
        path = folder / f"part-{part.get('generation', generation):08}-{part['name']}.hr"
        content = path.read_bytes() if path.exists() else b""
        if (len(content), xxhash.xxh3_64_hexdigest(content)) != (part["size"], part["xxh3"]):
            return None
        parts[part["name"]] = Part(content)
    return Snapshot(generation, manifest["kind"], manifest["meta"], parts)


def read_snapshot(folder):
    generations = sorted(int(path.stem.split("-")[1]) for path in folder.glob("manifest-*.hr"))
    for generation in reversed(generations):
        if snapshot := read_generation(folder, generation):
            return snapshot
    raise ValueError(f"{folder} has no intact generation")


def read_parts(folder):
    return read_snapshot(folder).parts


def with_prefix(parts, prefix):
    return {name[len(prefix) :]: part for name, part in parts.items() if name.startswith(prefix)}


def read_record(part, options):
    """Gives the row and the optimizer's state, which is flat."""
    dim, optimizer = options["dim"], options["optimizer"]
    if options["value_dtype"] == "float32":
        row = part.numbers("<f4", dim)
    else:
        bits = part.numbers("<u2", dim + dim % 2)[:dim]
        is_half = options["value_dtype"] == "float16"
        row = bits.view("<f2").astype("f4") if is_half else (bits.astype("u4") << 16).view("f4")
    sizes = {None: 0, "SGD": 0, "Adagrad": dim, "RowwiseAdagrad": 1}
    sizes |= {"Adam": 2 * dim, "FTRL": 2 * dim}
    return row, part.numbers("<f4", sizes[optimizer and optimizer["name"]])


def read_blocks(parts, options):
    """Gives the entries of the keys that have rows, and of those that await admission."""
    has_counts = options["min_count"] > 1 or options["max_age"] or options["max_size"]
    rows, waiting = both = {}, {}
    for part in parts:
        while not part.is_done():
            kind, size = part.get("I"), part.get("I")
            if options["key_dtype"] == "string":
                keys = [part.read(length).decode() for length in part.numbers("<u2", size)]
            else:
                keys = part.numbers("<i8", size).tolist()
            if kind > 1:
                for key in keys:
                    both[kind - 2].pop(key, None)
                continue
            counts = part.numbers("<u4", size, 2).tolist() if has_counts else [(None, None)] * size
            for key, count in zip(keys, counts, strict=True):
                record = read_record(part, options) if kind == 0 else (None, None)
                both[kind][key] = Entry(*record, *count)
    return rows, waiting


def read_table(table, parts):
    names = [name for shard in table["shards"] for name in shard["parts"]]
    return read_blocks([parts[name] for name in names], table["options"])


def read_workflow(parts):
    """Gives the JSON, and the records of each table as a list of keys and values."""
    workflow, tables = json.load(parts["workflow"]), {}
    for name, table in workflow["tables"].items():
        part, records = Part(parts["workflow_tables"].read(table["bytes"])), []
        for _ in range(table["keys"]):
            key_size, value_size = part.leb128(), part.leb128()
            records.append((part.read(key_size), part.read(value_size)))
        assert part.is_done()
        if records:
            assert table["xxh3"] == xxhash.xxh3_64_hexdigest(part.getvalue())
        tables[name] = records
    assert parts["workflow_tables"].is_done()
    return workflow, tables


def read_ordered(data, kind):
    """A number from bytes that sort as it does. `kind` is `u`, `i` or `f`, as in NumPy."""
    bits, top = int.from_bytes(data, "big"), 1 << 8 * len(data) - 1
    if kind != "u":
        bits ^= 2 * top - 1 if kind == "f" and bits < top else top
    return np.frombuffer(bits.to_bytes(len(data), "big"), f">{kind}{len(data)}").item()


def read_value(part, arrow_type):
    """One of a row's values, for the types of Arrow that the tests join."""
    if (mark := part.get("B")) != 1:
        assert mark == 2
        return None
    if pa.types.is_boolean(arrow_type):
        return bool(part.get("B"))
    if pa.types.is_list(arrow_type):
        items = []
        while part.getvalue()[part.tell()] != 0:
            items.append(read_value(part, arrow_type.value_type))
        part.read(1)
        return items
    if pa.types.is_struct(arrow_type):
        return {field.name: read_value(part, field.type) for field in arrow_type}
    if arrow_type in (pa.string(), pa.binary()):
        data = b""
        while (byte := part.read(1)) != b"\0" or part.read(1) == b"\xff":
            data += byte
        return data.decode() if arrow_type == pa.string() else data
    kind = np.dtype(arrow_type.to_pandas_dtype()).kind
    return read_ordered(part.read(arrow_type.byte_width), kind)


def read_key(key, forms):
    """Gives a tuple, with None for each part that is missing."""
    pieces = [key or None] * len(forms)
    if key and len(forms) > 1:
        part = Part(key)
        pieces = part.rest(lambda: read_value(part, pa.binary()))
    return tuple(
        piece and (piece.decode() if form == "t" else read_ordered(piece, form))
        for piece, form in zip(pieces, forms, strict=True)
    )
