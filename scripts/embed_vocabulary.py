"""Write the default encoder's embeddings of the built-in vocabulary into the package.

python scripts/embed_vocabulary.py          # embeds only the sentences that are new
python scripts/embed_vocabulary.py --all    # as after a change of the default encoder; 10 minutes on a CPU
"""

import json
import sys

import numpy as np
import safetensors.numpy

from ladder_ray.core.arrays import chunks
from ladder_ray.core.settings import EncoderSettings
from ladder_ray.data.vocabulary import EMBEDDINGS, nouns, shipped_embeddings, vocabulary
from ladder_ray.discover.naming.meaningless import meaningless_phrases
from ladder_ray.discover.naming.phrases import PhraseBank
from ladder_ray.models.encoder import EncoderSource


class Recorder(list[str]):
    def embed_texts(self, texts):
        self.extend(texts)
        return np.ones((len(texts), 1))


def sentences() -> list[str]:
    """All that an audit and a probe embed, whatever the data."""
    asked = Recorder(meaningless_phrases())
    PhraseBank((), asked, vocabulary(), nouns=nouns()).embed_all()
    return sorted(set(asked))


def main() -> None:
    wanted, known = sentences(), {} if "--all" in sys.argv else dict(shipped_embeddings())
    new, encoder = [text for text in wanted if text not in known], EncoderSource(EncoderSettings()).build()
    encoder.lower_precision()
    for batch in chunks(len(new), 32):
        known.update(zip(new[batch], encoder.embed_texts(new[batch]), strict=True))
    vectors = np.array([known[text] for text in wanted], np.float16)
    EMBEDDINGS.write_bytes(safetensors.numpy.save({"embeddings": vectors}, {"sentences": json.dumps(wanted)}))
    print(f"{len(wanted):,} sentences, {len(new):,} of them new, in {EMBEDDINGS.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
