"""Collections of photos, the copies among them, and `transzero inspect`."""

import shutil
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from conftest import COLOURS, MIXTURES, NAMES, ROOT, SHARED, flags, write_photo
from PIL import Image, ImageEnhance, ImageOps

import transzero_jax as tz
from transzero_jax.config.settings import defaults
from transzero_jax.data.photos import listing, read_collection
from transzero_jax.data.photos.copies import find_originals
from transzero_jax.pipeline.tasks import task_of

TABLE = "class,legs,coat\ncat,4,grey\nhen,2,red\nant,6,red\nbee,6,gold\neel,0,grey\n"


def scene(seed):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 255, (7, 9, 3), np.uint8)).resize((90, 70), 3)


@pytest.fixture
def make(tmp_path):
    """Writes a distinct photo under each name, and gives their folder."""
    (tmp_path / "classes.csv").write_text(TABLE)

    def call(*names):
        for seed, name in enumerate(names):
            (path := tmp_path / "photos" / name).parent.mkdir(parents=True, exist_ok=True)
            scene(seed).save(path, "JPEG")
        return tmp_path / "photos"

    return call


def task_at(root):
    data = {"data.source": "folder", "data.root": str(root), "data.table": str(root.parent / "classes.csv")}
    return task_of(defaults("transzero") | data)


def parts(task):
    """The (class, file name) pairs to train on, and to test on as seen and as unseen."""
    return [
        sorted((task.table.names[task.labels[i]], str(task.photos[i]).rpartition("/")[2]) for i in part)
        for part in (task.split.train, task.split.test_seen, task.split.test_unseen)
    ]


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize(
    ("files", "labels", "tested"),
    [
        ("Cat/1.jpg Cat/trip/2.jpg hen/3.jpg", "", False),
        ("1.jpg 2.jpg 3.jpg", "filename,label\n1.jpg,cat\n2.JPG,cat\n3.jpg,hen", False),
        ("images/1.jpg images/2.jpg images/3.jpg", "cat;1\ncat;2\nhen;C:\\images\\3.jpg", False),
        ("train/cat/1.jpg val/cat/2.jpg train/hen/3.jpg test/cat/4.jpg test/eel/5.jpg", "", True),
        (
            "1.jpg 2.jpg 3.jpg 4.jpg 5.jpg",
            "split,image,class\ntrain,1.jpg,cat\nvalid,2.jpg,cat\ntrain,3.jpg,hen\ntest,4.jpg,cat\ntest,5.jpg,eel",
            True,
        ),
    ],
)
def test_each_layout_gives_the_same_task(make, tmp_path, files, labels, tested, zipped):
    root = make(*files.split())
    if labels:
        (root / "labels.csv").write_text(labels)
    if zipped:
        shutil.make_archive(root, "zip", tmp_path, "photos")
        shutil.rmtree(root)
    test = [[("cat", "4.jpg")], [("eel", "5.jpg")]] if tested else [[], []]
    task = task_at(root.with_suffix(".zip") if zipped else root)
    assert parts(task) == [[("cat", "1.jpg"), ("cat", "2.jpg"), ("hen", "3.jpg")], *test]


def test_a_class_may_be_called_train(make):
    collection = read_collection(str(make("train/1.jpg", "train/steam/2.jpg", "bus/3.jpg")))
    assert collection.classes == ["bus", "train", "train"]


def test_nothing_is_skipped_in_silence(make):
    import pillow_heif

    root = make("cat/no suffix", "hen/1.jpg", "loose.jpg")
    pillow_heif.from_pillow(scene(9)).save(root / "hen/2.HEIF")
    (root / "hen/clip.mov").write_text("a film")
    task = task_at(root)
    assert parts(task)[0] == [("cat", "no suffix"), ("hen", "1.jpg"), ("hen", "2.HEIF")]
    assert task.notes[:2] == ("left out, as not photos: hen/clip.mov", "left out, in no class's folder: loose.jpg")
    (root / "ant").mkdir()
    (root / "ant/1.cr2").write_text("raw")
    with pytest.raises(tz.InputError, match="the folder 'ant' has no photos, only 1.cr2"):
        task_at(root)


def test_all_bad_photos_are_named_at_once(make):
    root = make("cat/1.jpg", "hen/1.jpg")
    (root / "cat/link").symlink_to(root / "gone.jpg")
    for i in range(24):
        (root / f"hen/bad{i:02}.jpg").write_text("<html>")
    with pytest.raises(tz.InputError, match="25 photos cannot be used.* is a link to .*gone.jpg.*bad18") as raised:
        task_at(root)
    assert "bad19" not in str(raised.value) and "\n" not in str(raised.value)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ("file,class\n1.jpg,cat\n9.jpg,hen", "lists photos that are not there: '9.jpg'"),
        ("file,class\n1.jpg,cat\n1.jpg,hen", "gives '1.jpg' two classes"),
        ("file,a,b\n1.jpg,cat,red", "Head that column 'class'"),
        ("file,class\n1.jpg,cat\n2.jpg,hens", "no row for 'hens'.* Did you mean 'hen'"),
    ],
)
def test_faults_in_a_list_of_labels(make, labels, message):
    ((root := make("1.jpg", "2.jpg")) / "labels.csv").write_text(labels)
    with pytest.raises(tz.InputError, match=message):
        task_at(root)


@pytest.mark.parametrize(
    ("name", "size", "message"),
    [("../cat/1.jpg", 9, "leaves its folder"), ("/cat/1.jpg", 9, "leaves its folder"), ("cat/1.jpg", 2_000, "expands")],
)
def test_a_harmful_zip_is_refused_unopened(tmp_path, monkeypatch, name, size, message):
    with zipfile.ZipFile(tmp_path / "photos.zip", "w", zipfile.ZIP_DEFLATED) as zipped:
        zipped.writestr(name, bytes(size))
    monkeypatch.setattr(listing, "MAX_UNPACKED", 1_000)
    monkeypatch.delattr(zipfile.ZipFile, "open")
    with pytest.raises(tz.InputError, match=message):
        read_collection(str(tmp_path / "photos.zip"))


ALTERED = (
    lambda photo: photo.resize((photo.width // 2, photo.height // 2)),
    lambda photo: ImageEnhance.Brightness(photo).enhance(0.8),
    lambda photo: ImageOps.crop(photo, min(photo.size) // 25),
    ImageOps.mirror,
)


def test_copies_stay_on_one_side_of_every_split(make):
    originals = [f"train/{name}/{i}.jpg" for name in ("cat", "hen", "ant", "bee") for i in range(6)]
    root = make(*originals, "test/cat/new.jpg")
    for i, name in enumerate(originals):
        ALTERED[i % 4](Image.open(root / name)).save(root / name.replace(".", " copy."), quality=60)
    shutil.copy(root / "train/cat/0.jpg", root / "test/cat/old.jpg")
    shutil.copy(root / "train/hen/1.jpg", root / "train/ant/misfiled.jpg")
    task = task_at(root)
    assert parts(task)[1] == [("cat", "new.jpg")]
    assert any(note.startswith("filed under two classes") and "ant/misfiled.jpg" in note for note in task.notes)
    sources = np.array([str(photo).replace(" copy", "").replace("ant/misfiled", "hen/1") for photo in task.photos])
    assert len(set(task.originals[task.split.train])) == len(originals)
    for fold in task.folds(3):
        assert len(fold.test_seen) and not set(sources[fold.train]) & set(sources[fold.test])
    np.testing.assert_array_equal(task_at(root).originals, task.originals)  # now from the cache


@pytest.mark.shared
def test_copies_of_real_photos_are_found_and_other_photos_are_not():
    paths = sorted((SHARED / "cub2011_sample/CUB/CUB_200_2011/images").glob("*/*.jpg"))[:120]
    labels = np.unique([path.parent.name for path in paths], return_inverse=True)[1]
    copies = [ALTERED[i % 4](Image.open(path)) for i, path in enumerate(paths)]
    found = find_originals(paths + copies, np.tile(labels, 2)).reshape(2, -1) == np.arange(120)
    assert found[0].all() and found[1].mean() >= 0.95


def test_inspect_shows_the_reading_and_goes_on_past_faults(command, refused, make, tmp_path):
    root = make("cat/1.jpg", "cat/2.jpg", "hens/1.jpg")
    (tmp_path / "t.csv").write_text("id,class,legs,coat\n7,cat,4,grey\n8,hen,?,red\n9,ant,6,red\n")
    code, output, _ = command("inspect", root, "--attributes", tmp_path / "t.csv")
    output = " ".join(output.split())
    assert code == 0 and "id ignored it holds identifiers legs number 1 4 to 6 coat words grey, red" in output
    assert "with photos: cat (2), hens (1) without photos: hen, ant" in output
    assert "no row for 'hens', which nearly matches 'hen'" in output
    assert "4, 6" in command("inspect", "--attributes", tmp_path / "t.csv", "--column", "legs=words")[1]
    assert "Did you mean 'words'" in refused("inspect", "--attributes", tmp_path / "t.csv", "--column", "legs=word")


@pytest.mark.slow
def test_inspect_does_not_wait_for_jax(make, tmp_path):
    arguments = ["inspect", str(make("cat/1.jpg", "hen/1.jpg")), "--attributes", str(tmp_path / "classes.csv")]
    script = f"import sys, transzero_jax.cli as c; sys.exit(c.main({arguments}) or 'jax' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True, cwd=ROOT)


@pytest.mark.slow
def test_fit_on_a_zip_and_words_scores_its_test_part_and_reads_later_tables(command, backbone, tmp_path, no_report):
    for i in range(72):
        label, part = i // 6, "test" if i >= 54 or i % 6 == 0 else "train"
        write_photo(tmp_path / f"photos/{part}/{NAMES[label]}/{i}.png", MIXTURES[label], i)
    shares = {0: "nil", 0.5: "half", 1: "full"}
    rows = [f"{name},{r * 1000} g,{shares[g]},{b:.0%}" for name, (r, g, b) in zip(NAMES, MIXTURES, strict=True)]
    (tmp_path / "t.csv").write_text("\n".join([f"class,{','.join(COLOURS)}", *rows]))
    (tmp_path / "words.txt").write_text("red 1 0 0\ngreen 0 1 0\nblue 0 0 1\nhalf 1 1 0\nfull 0 1 1\n")
    small = {"backbone.name": backbone, "data.image_size": 16, "data.attribute_vectors": tmp_path / "words.txt"}
    small["blend.backbone"] = "none"
    photos, run = shutil.make_archive(tmp_path / "photos", "zip", tmp_path / "photos"), tmp_path / "run"
    code, output, log = command("fit", photos, "--attributes", tmp_path / "t.csv", "--workdir", run, *flags(small))
    assert code == 0 and "12 classes, 5 attributes" in log and "45 to train on, of 9 classes" in log
    assert tz.evaluate(run)["acc"] > 60 and "Validation estimate" not in output

    edge = np.pad(np.full((20, 8, 3), 255, np.uint8), ((0, 0), (0, 72), (0, 0)))
    assert tz.load(run).pixels(edge).max() > 200  # a centre crop would lose it

    later = {"yellow": {"Red": "1 kg", "green": "full"}, "cyan": {"Red": "0 kg", "green": "full", "blue": "100%"}}
    photos = [write_photo(tmp_path / f"{label}.png", MIXTURES[label], 0) for label in (9, 10)]
    assert [prediction.label for prediction in tz.load(run).predict(photos, later)] == ["yellow", "cyan"]
