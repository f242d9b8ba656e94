import pandas as pd
import pytest

from ladder_ray.core.errors import InputError
from ladder_ray.core.location import Location
from ladder_ray.core.settings import CorpusSettings
from ladder_ray.data.corpus import read_corpus


def read(folder, name, text, column=None, reports=None):
    (folder / name).write_text(text, encoding="utf-8")
    return read_corpus(Location.of(folder / name), CorpusSettings(column=column, reports=reports)).sentences


@pytest.mark.parametrize(
    ("name", "text", "column"),
    [
        ("c.txt", "\ufeffa  dog, asleep\r\n\r\n a cat\na cat\n", None),
        ("c.csv", 'image,Caption\n1,"a dog, asleep"\n2,a cat\n', None),
        ("c.csv", 'caption\n"a dog, asleep"\na cat\n', None),
        ("c.csv", 'blip_caption\n"a dog, asleep"\na cat\n', None),
        ("c.tsv", "note\timage\na dog, asleep\t1\na cat\t2\n", "note"),
        ("c.jsonl", '{"text": "a cat"}\n\n{"text": "a dog, asleep"}\n', None),
        ("c.json", '["a cat", "a dog, asleep"]', None),
        ("c.json", '{"images": [], "annotations": [{"caption": "a cat\\n"}, {"caption": "a dog, asleep"}]}', None),
    ],
)
def test_every_form_gives_the_same_sentences(tmp_path, name, text, column):
    assert read(tmp_path, name, text, column) == ["a cat", "a dog, asleep"]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("c.txt", "\n \n", "no sentences"),
        ("c.jsonl", '{"text": "a"}\n{"text": }', "line 2: not JSON"),
        ("c.json", '[{"note": "a"}]', "record 1: no text under caption"),
        ("c.csv", "a,b\n1,2\n", "no column called caption"),
    ],
)
def test_a_bad_corpus_is_refused(tmp_path, name, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, name, text)


REPORT = """INDICATION: Cough.

FINDINGS: There is a 1.5 cm nodule in the right
upper lobe, e.g. a granuloma. No pneumothorax

IMPRESSION:
1. Chest tube in place.
2. Discussed with Dr. Example."""


def test_of_reports_only_what_they_affirm_of_the_image_is_kept(tmp_path):
    expected = ["chest tube in place", "there is a 1.5 cm nodule in the right upper lobe, e.g. a granuloma"]
    assert read(tmp_path, "c.csv", f'id,Report\n1,"{REPORT}"\n2,\n') == expected
    assert read(tmp_path, "c.txt", REPORT, reports=True) == expected
    assert read_corpus(Location.of(tmp_path), CorpusSettings()).sentences == expected


@pytest.mark.parametrize("name", ["GPT", "blip"])
def test_ladders_own_caption_files_load_as_they_are(samples, name):
    file = samples / f"captions/va_metadata_waterbirds_captioning_{name}.csv"
    expected = {" ".join(one.split()) for one in pd.read_csv(file).iloc[:, -1].dropna()}
    assert set(read_corpus(Location.of(file), CorpusSettings()).sentences) == expected


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("c.txt", "No pneumothorax. A nodule. Seen by Jo for Al Roe, MRN 1234567."),
        ("c.txt", "no pneumothorax\na nodule\n"),
        ("c.txt", "No evidence of\npneumothorax. A nodule.\n"),
        ("c.csv", "text\nNo pneumothorax.\nA nodule.\n"),
        ("c.jsonl", '{"caption": "No effusion. A nodule."}'),
    ],
)
def test_reports_are_known_by_their_content(tmp_path, name, text):
    assert read(tmp_path, name, text) == ["a nodule"]
    assert read(tmp_path, name, text, reports=False) != ["a nodule"]


def test_a_file_of_reports_that_are_not_english_is_refused(tmp_path):
    with pytest.raises(InputError, match="do not seem to be English"):
        read(tmp_path, "c.txt", "Kein Pneumothorax.\nKein Erguss.")
