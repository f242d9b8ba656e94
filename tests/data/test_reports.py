import time

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from ladder_ray.core.errors import InputError
from ladder_ray.core.location import Location
from ladder_ray.core.settings import CorpusSettings, DataSettings
from ladder_ray.data.corpus import corpus_of
from ladder_ray.data.negation import affirmed
from ladder_ray.data.pairs import MAX_REPORT
from ladder_ray.data.reading import Data
from ladder_ray.data.reports import Report, common_concepts, mentioned

NAMES = ["pneumothorax", "effusion", "nodule", "tube"]


@pytest.mark.parametrize(
    ("text", "there"),
    [
        ("No pneumothorax.", ""),
        ("No nodule, effusion, or pneumothorax is seen.", ""),
        ("Small effusion without pneumothorax.", "effusion"),
        ("No pneumothorax, but a nodule has appeared.", "nodule"),
        ("No pneumothorax, small left effusion.", "effusion"),
        ("No nodule, small effusion or pneumothorax.", ""),
        ("The pneumothorax has resolved.", ""),
        ("Partially resolved pneumothorax.", "pneumothorax"),
        ("The nodule is no longer visible.", ""),
        ("Effusion is not definitely seen.", ""),
        ("The tube has been removed, and there is a small pneumothorax.", "pneumothorax"),
        ("Interval removal of the tube.", ""),
        ("No significant change in the nodule.", "nodule"),
        ("A pneumothorax cannot be excluded.", "pneumothorax"),
        ("The lungs are free of effusions.", ""),
        ("NEGATIVE FOR PNEUMOTHORAX; TUBE IN PLACE", "tube"),
        ("Pneumothorax: none. Effusion: absent.", ""),
        ("PNEUMOTHORAX: None.\nEFFUSION: Present.", "effusion"),
        ("Effusion: no\nNodule: 4 mm", "nodule"),
        ("There isn\N{RIGHT SINGLE QUOTATION MARK}t a nodule.", ""),
        ("No\r\npneumothorax. Two nodules.", "nodule"),
        ("INDICATION: Pneumothorax.\nFINDINGS: A nodule.", "nodule"),
        ("History: effusion\n\nThere is a nodule.", "nodule"),
        ("Rule out pneumothorax. History of effusion.", ""),
        ("Heart size is normal and there is an effusion.", "effusion"),
        ("Normal heart size with a right effusion.", "effusion"),
        ("NO EVIDENCE OF: PNEUMOTHORAX, EFFUSION", ""),
        ("There is no evidence of:\r\n- pneumothorax.\r\n- effusion\r\n\r\nA nodule.", "nodule"),
        ("Negative for:\n1. Pneumothorax\n2. Effusion", ""),
        ("Pneumothorax: 0\nNodule: 0.5 cm\nEffusion: 1", "effusion nodule"),
        ("pneumothorax: no\neffusion: small", "effusion"),
        ("Pneumothorax resolved since the prior study. Effusion absent bilaterally.", ""),
        ("Pneumothorax absent, effusion present", "effusion"),
        ("Nodule w/o effusion. Neg for pneumothorax.", "nodule"),
        ("No nodule, small effusion, pneumothorax.", ""),
        ("REASON FOR THE EXAM: Nodule.\nAlso effusion.\nFINDINGS: A tube.", "tube"),
        ("clinical history: nodule\nfindings: large effusion", "effusion"),
        ("HISTORY: nodule.\nSmall effusion.", "effusion"),
        ("Large pneumothorax, recommend chest tube.", "pneumothorax"),
    ],
)
def test_a_report_mentions_only_what_it_affirms(text, there):
    assert [name for name in NAMES if name in Report.of(text).mentions] == there.split()


@pytest.mark.parametrize(
    "text",
    [
        "Effusion\nElectronically signed by Jane Roe on 3/4/2020\nStaff radiologist",
        "Effusion.\nElectronically Signed By: Jane Roe",
        "Effusion. Jane Roe, M.D.",
        "EFFUSION. CALLED TO DR. ROE",
        "PATIENT'S NAME: Jane Roe\nDOB: 1 May\nEffusion",
    ],
)
def test_the_names_of_people_are_dropped(text):
    assert Report.of(text).text == "effusion"


def test_a_report_that_says_nothing_of_the_image_is_not_taken_for_a_normal_one():
    assert (Report.of("HISTORY: cough."), Report.of("No effusion.").text) == (None, "no findings")


@pytest.mark.parametrize("piece", ["a", "a,", "no of ", "A ", "\n", " ", "no:\n- ", "read by\n", "small, "])
def test_the_longest_report_is_read_quickly(piece):
    start = time.process_time()
    Report.of(piece * (MAX_REPORT // len(piece)))
    assert time.process_time() - start < 5


@given(st.lists(st.sampled_from(NAMES), min_size=1, unique=True), st.sampled_from(["No", "Without", "No evidence of"]))
def test_a_denial_covers_its_whole_list_and_nothing_of_the_next_sentence(names, cue):
    listed = " or ".join(filter(None, (", ".join(names[:-1]), names[-1])))
    assert Report.of(f"{cue} {listed}. Cardiomegaly.").text == "cardiomegaly"


@given(st.text(max_size=200))
def test_affirmed_parts_are_parts_of_the_sentence(sentence):
    assert all(part in " ".join(sentence.split()) for part in affirmed(sentence))


def test_a_concept_is_shared_by_many_patients_and_holds_no_number():
    texts = [f"{size} pleural effusions. Seen 2024-01-0{at % 9}." for at in range(12) for size in ("Small", "Large")]
    texts += ["Jane Roe has a pacemaker."] * 30
    reports, patients = list(map(Report.of, texts)), [*map(str, range(24)), *["P99"] * 30]
    concepts = common_concepts(reports, patients)
    assert concepts == ["pleural effusions", "large pleural effusions", "small pleural effusions"]
    assert common_concepts([Report.of("Jane Roe, aged 54, has a pacemaker.")] * 30, [""] * 30) == []
    assert common_concepts([Report.of("pacemaker")] * 30, [""] * 30) == ["pacemaker"]
    assert mentioned([Report.of("A pleural effusion."), Report.of("No pleural effusions")], concepts[:1]).tolist() == [
        [True],
        [False],
    ]


def test_the_real_notes_of_eye_readers_give_their_diagnoses(samples):
    eyes = pd.read_parquet(samples / "fundus.parquet", columns=["notes", "patient", "diagnosis"])
    reports = list(map(Report.of, eyes.notes))
    concepts = common_concepts(reports, eyes.patient.astype(str).tolist())
    assert {"cataract", "glaucoma", "drusen"} <= set(concepts)
    assert not [one for one in concepts if "normal" in one]
    assert mentioned(reports, ["glaucoma"])[eyes.diagnosis == "glaucoma"].all()


@pytest.fixture
def listed(tmp_path):
    def data(**columns):
        for name in "abc":
            Image.new("RGB", (8, 8)).save(tmp_path / f"{name}.png")
        table = {"file_name": ["a.png", "b.png", "c.png"], "split": ["train", "train", "test"]}
        pd.DataFrame(table | columns).dropna(axis=1).to_csv(tmp_path / "data.csv", index=False)
        return Data(Location.of(tmp_path / "data.csv"), DataSettings())

    return data


def test_reports_come_from_a_column_from_sections_or_from_files(listed, tmp_path):
    (tmp_path / "1.txt").write_text("\N{BYTE ORDER MARK}A nodule.\r\n\r\nA tube.", encoding="utf-8")
    (tmp_path / "2.txt").write_text("")
    for data, column in (
        (listed(report=["A nodule. A tube.", "", "x"]), None),
        (listed(Findings=["A nodule", "", "x"], Impression=["A tube", "N/A", "x"]), None),
        (listed(report=["1.txt", "", "absent.txt"]), None),
        (listed(study=[1, 2, 3]), "{study}.txt"),
    ):
        table, reports = data.paired(column)
        assert {row: one.text for row, one in reports.items()} == {0: "a nodule. a tube"}
        assert (table.ids.tolist(), table.left_out[0].why) == (["a.png"], "They have no report")


def test_the_reports_of_test_images_are_never_read(listed):
    corpus = corpus_of(listed(notes=["nodule", "no tube", "secret"]), CorpusSettings(column="notes"))
    assert (corpus.sentences, set(corpus.reports)) == (["nodule"], {0, 1})
    unsplit = listed(notes=["nodule", "secret", "tube"], split=None)
    assert corpus_of(unsplit, CorpusSettings(column="notes"), [1]).sentences == ["nodule", "tube"]


def test_patients_are_known_even_with_one_image_each(listed):
    data = listed(study_id=[1, 2, 3], patient_id=["P1", "", "P3"])
    assert (data.group_column, data.patients([2, 1])) == (None, ["p3", ""])


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"label": [1, 2, 3]}, 'no column "report"'),
        ({"report": ["", "", "x"]}, "no train image has a report"),
        ({"report": ["1.txt", "2.txt", ""]}, "row 2: the report .*1.txt does not exist"),
        ({"report": ["1.pdf", "2.pdf", ""]}, "Save the reports as plain"),
        ({"report": ["a " * 60_000, "", ""]}, "over the limit"),
    ],
)
def test_bad_reports_are_refused(listed, columns, message):
    with pytest.raises(InputError, match=message):
        listed(**columns).paired(None)
