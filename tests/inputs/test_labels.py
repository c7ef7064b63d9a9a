import pytest

from neurun import NeurunError
from neurun.inputs.labels import fit_labels, read_labels

NAMES = ["cat", "tench, Tinca tinca", "café"]
PLAIN = "\n".join(NAMES)


@pytest.fixture
def read(tmp_path):
    def read_text(text, encoding="utf-8"):
        path = tmp_path / "labels.txt"
        path.write_bytes(text.encode(encoding))
        return read_labels(path)

    return read_text


@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        PLAIN + "\n\n \n",
        PLAIN.replace("\n", " \r\n"),
        PLAIN.replace("\n", "\r"),
        PLAIN.replace("\n", "\n\n"),
        "background\n" + PLAIN,
        "label\n" + PLAIN,
        'cat\n"tench, Tinca tinca"\ncafé',
        "0  cat\n1  tench, Tinca tinca\n2  café",
        "2:café\n0:cat\n1:tench, Tinca tinca",
        "1. cat\n2. tench, Tinca tinca\n3. café",
        '0,cat\n1,"tench, Tinca tinca"\n2,café',
        'index,mid,display_name\n0,/m/1,cat\n1,/m/2,"tench, Tinca tinca"\n2,/m/3,café',
        "Name;ID\ncafé;2\ncat;0\ntench, Tinca tinca;1",
        'Class ID,Class Name\n0,cat\n1,"tench, Tinca tinca"\n2,café',
        'index,mid,Display Name\n0,/m/1,cat\n1,/m/2,"tench, Tinca tinca"\n2,/m/3,café',
        'Signs, by number\n\nClassId,SignName,Shape,\n0,cat,a\n1,"tench,\nTinca tinca",b\n2,café,c,',
        "class\tlabel\n0.0\tcat\n1.0\ttench, Tinca tinca\n2.0\tcafé",
        "id;Bezeichnung\n1;cat\n2;tench, Tinca tinca\n3;café",
        "id;class\nn01;cat\nn02;tench, Tinca tinca\nn03;café",
        "# YOLO\npath: ../data\nnames:\n  0: cat  # a pet\n  1: tench, Tinca tinca\n  2: café\ndownload: |\n  names: 1",
        "nc: 3\r\nnames: ['cat', 'tench, Tinca tinca',\r\n  'café']",
        "names:\n- cat\n- tench, Tinca tinca\n- café",
        '["cat", "tench, Tinca tinca", "caf\\u00e9"]',
        '{"1": ["n2", "tench, Tinca tinca"], "0": ["n1", "cat"], "2": ["n3", "café"]}',
        '{"torchscript": false, "id2label": {"0": "cat", "1": "tench, Tinca tinca", "2": "café"}}',
        '{"café": 2, "cat": 0, "tench, Tinca tinca": 1}',
        "{0: 'cat',\n 1: 'tench, Tinca tinca',\n 2: 'café'}",
    ],
)
def test_every_usual_form_gives_the_same_names(read, text):
    assert fit_labels(read(text), 3) == NAMES


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-32"])
def test_every_unicode_encoding_gives_the_same_names(read, encoding):
    assert read(PLAIN, encoding) == NAMES


@pytest.mark.parametrize("names", [["0", "1"], ["30 km/h", "50 km/h"], ["[PAD]", "[UNK]"], ["{", "}"], ["a", "", "b"]])
def test_odd_names_are_kept(read, names):
    assert fit_labels(read("\n".join(names)), len(names)) == names


def test_yaml_names_stay_text(read):
    assert read("names: [no, on, null, 007]") == ["no", "on", "null", "007"]


def test_a_class_that_looks_like_a_header_is_kept(read):
    assert read("cat\nlabel, tag\ndog") == ["cat", "label, tag", "dog"]


def test_a_gap_in_the_indices_shifts_nothing(read):
    assert read("0 cat\n2 dog") == ["cat", "", "dog"]


@pytest.mark.parametrize("classes", [2, 4])
def test_labels_that_are_one_off_do_not_fit(classes):
    assert fit_labels(NAMES, classes) is None


@pytest.mark.parametrize(
    ("text", "encoding", "message"),
    [
        (PLAIN, "cp1252", "save it as UTF-8"),
        (" \n", "utf-8", "holds no labels"),
        ('["cat", ', "utf-8", "cannot read labels"),
        ("0 cat\n999999999 dog", "utf-8", "class index 999999999"),
        ("id,name\n0,tench, Tinca", "utf-8", "header's 2 columns"),
        ("id,mid,wnid\n0,a,b", "utf-8", "which column holds the names"),
        ("id,name\n0,cat\n0,dog", "utf-8", "given to both 'cat' and 'dog'"),
        ("id,name\n0,cat\n,dog", "utf-8", "'dog' has '' where the others have an index"),
        ("nc: 3\nnames: [cat, dog]", "utf-8", "2 `names`, which is not its `nc`"),
        ("names: coco.names", "utf-8", "neither a list"),
        ("names: [cat", "utf-8", "not valid YAML"),
        ('{"0": "cat", "note": "dog"}', "utf-8", "'note' is not a class index"),
    ],
)
def test_an_unreadable_file_is_named(read, text, encoding, message):
    with pytest.raises(NeurunError, match=message):
        read(text, encoding)
