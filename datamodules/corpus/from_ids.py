"""Ready-made ids or vectors. A single .npy or .bin file of running text stays where it is."""

from collections.abc import Iterator

from ..basics.arrays import Array, narrowest
from ..basics.errors import MAX_VOCAB
from ..formats.ids import outside_vocabulary, read_blocks
from ..tokenizing.base import IdTokenizer, Tokenizer
from .division import Division, keys_of_arrays
from .draft import Block, Draft, Side
from .encoder import Encoder
from .recipe import Recipe


class IdEncoder(Encoder):
    reads = "ids"

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        self._first, *others = recipe.every_source
        self._mapped = None if others or recipe.layout.has_records else self._first.mapped()
        self.is_in_place = self._mapped is not None
        self._id_count = 0

    def blocks(self) -> Iterator[Block]:
        recipe = self.recipe
        spaces = [tokenizer.id_space for tokenizer in recipe.tokenizers]
        for name, sides in recipe.layout.id_blocks(recipe.sources, spaces, recipe.sides):
            codes = [self._checked(number, side.values, name) for number, side in enumerate(sides)]
            lengths = [side.lengths for side in sides if side.lengths is not None]
            keys = keys_of_arrays(sides[0].values, lengths[0]) if lengths and not recipe.split.is_trivial else None
            yield Block(codes, lengths, keys, batch_sizes=sides[0].batch_sizes)

    def fit(self, draft: Draft, divisions: list[Division]) -> list[Tokenizer]:
        tokenizer = IdTokenizer(size=self._first.reading.num_ids or self._id_count)
        needs_pad = "pad" in self.recipe.special_tokens and self._id_count
        return [tokenizer.with_special_tokens("pad") if needs_pad else tokenizer]

    def ids(self, number: int, side: Side, tokenizer: Tokenizer) -> Iterator[Array]:
        if self._mapped is not None:
            return read_blocks(self._mapped)
        dtype = narrowest(tokenizer.vocab_size)
        return (block if block.dtype.kind == "f" else block.astype(dtype) for block in side)

    def frame_size(self, number: int, tokenizer: Tokenizer) -> int:
        as_given = self._first.is_taken_as_given or self._first.reading.record == "file"
        return 2 if self.recipe.layout.has_records and not as_given and tokenizer.eos_id is not None else 0

    def _checked(self, number: int, values: Array, name: str) -> Array:
        if values.dtype.kind == "f":
            return values
        tokenizers = self.recipe.tokenizers
        size = tokenizers[number].vocab_size if tokenizers else self._first.reading.num_ids or MAX_VOCAB
        lowest, highest = int(values.min(initial=0)), int(values.max(initial=0))
        if lowest < 0 or highest >= size:
            raise outside_vocabulary(name, lowest if lowest < 0 else highest, size)
        self._id_count = max(self._id_count, highest + 1)
        return values.astype(narrowest(self._id_count), copy=False)
