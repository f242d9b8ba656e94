import re
import time

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from ladder_ray.core.errors import InputError
from ladder_ray.core.location import Location
from ladder_ray.core.settings import CorpusSettings, DataSettings
from ladder_ray.data.clinical_text import are_clinical, is_foreign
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


NOT_THERE = """
    H/o X. | Hx of X. | Hx: X | PMH: X | PMHx X | Past X. | Previous X. | Prior episode of X. | Remote X. | S/p X.
    | Status post X. | X in 2015. | X three years ago. | X as a child. | Had X. | Treated for X.
    | Recovered from X. | Family history of X. | Recent X. | X by history. | Scarring from previous X. | Nil X.
    | X: nil | Scar. X: none seen | X - no | X (-) | (-) X | X-free. | Free from X. | Nothing to suggest X.
    | Cannot see X. | Negative X. | X neg. | There is no longer any X. | The X has disappeared. | The X is gone.
    | X has since cleared. | Disappearance of X. | The X, which has now resolved.
    | X was suspected, but is not seen on this film. | X has not recurred. | X cannot be identified.
    | X isn't seen. | X not suspected. | X was ruled out. | Ruled out effusion and X.
    | No opacity which would suggest X. | The opacity is not consistent with X.
    | Not typical of effusion, X or edema. | Scarring rather than X. | Scarring instead of X. | Scarring, not X.
    | Scarring mimicking X. | X is unlikely. | X is less likely. | Scarring, less likely X.
    | Unlikely to be associated with X. | Doubt X. | X is doubtful. | Low suspicion for X.
    | This argues against X. | Atypical for X. | Film taken to exclude X. | Exclude X. | ?X | ? X | Cough, ? X.
    | X? | Query X. | Question of X. | R/O: X | Rule out: X | Rule-out X. | Eval for X. | Looking for X.
    | Screening for X. | Please assess X. | Referred for X. | Follow-up of X. | Clinical concern for X.
    | At risk of X. | Return if X develops. | Scar. Indication: X | Absent: X | X was suspected clinically.
"""
THERE = """
    X. | Possible X. | Probable X. | Opacity concerning for X. | X cannot be excluded. | Cannot exclude X.
    | Difficult to exclude X. | Compared with the prior study there is X. | X, unchanged from prior. | Recurrent X.
    | X is larger than two days ago. | X has not improved. | X has partly cleared. | Status post sternotomy with X.
    | X rather than scarring. | X, less likely scarring. | X, which is not calcified. | Opacity which may represent X.
    | Previously seen X is unchanged. | New X since the previous chest radiograph. | History of asthma. There is X.
    | X; the effusion has resolved. | X, but absent effusion. | No effusion, but X is present. | X is still seen.
"""


@pytest.mark.parametrize(("wordings", "there"), [(NOT_THERE, False), (THERE, True)], ids=["not there", "there"])
def test_denial_history_doubt_and_indication_in_their_common_wordings(wordings, there):
    texts = [re.sub(r"\bX\b", "pneumonia", text.strip()) for text in wordings.split("|")]
    reports = {form: Report.of(form) for text in texts for form in (text, text[0].upper() + text[1:], text.upper())}
    assert [text for text, report in reports.items() if bool(report and "pneumonia" in report.mentions) != there] == []


@pytest.mark.parametrize(
    "text",
    [
        "Kein Pneumothorax",
        "Pas de pneumothorax",
        "No se observa neumotórax.",
        "Sem pneumotórax.",
        "Non si osserva pneumotorace.",
        "Geen pneumothorax.",
        "Ingen pneumothorax.",
        "Pnömotoraks izlenmedi.",
        "Пневмоторакса нет",
        "未见气胸",
    ],
)
def test_reports_that_are_not_english_are_refused(listed, text):
    with pytest.raises(InputError, match=r"1 of the 2 reports .* do not seem to be English"):
        listed(report=[text, "A nodule.", ""]).paired(None)


@pytest.mark.parametrize("text", ["ET tube, LA enlargement", "Nodule en face, 3 μm", "Erguss, Pneumothorax", "气胸"])
def test_terse_english_and_lists_of_findings_are_read(listed, text):
    assert len(listed(report=[text, text, ""]).paired(None)[1]) == 2


def test_captions_are_kept_whole_in_any_language(listed):
    captions = listed(caption=["Un chat dans le jardin.", "A dog walking past a shop", ""]).paired(None)[1]
    assert [caption.text for caption in captions.values()] == ["un chat dans le jardin", "a dog walking past a shop"]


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


@pytest.mark.parametrize(
    "piece", ["a", "a,", "no of ", "A ", "\n", " ", "no:\n- ", "read by\n", "small, ", "prior ", "as ", "not ly "]
)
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
    assert are_clinical(eyes.notes.tolist())
    assert not any(map(is_foreign, eyes.notes))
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
        assert (table.ids[:].tolist(), table.left_out[0].why) == (["a.png"], "They have no report")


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
