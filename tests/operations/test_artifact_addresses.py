"""An artifact's address is kept as it was given, but for secrets. Nothing here is fetched."""

from pathlib import Path

import pytest
from helpers import COUNTS

import evallog
from evallog.operations.artifact_files import describe

DIGEST = "ab" * 32
TOKEN = "x7" * 17


@pytest.mark.parametrize(
    "address",
    [
        "azureml:m:3",
        "azureml:m@latest",
        "arn:aws:sagemaker:eu-west-1:123456789012:model-package/m/3",
        "s3://b/lr=0.1&d=3/m.pkl",
        "s3://b/lr=0.1&key=3;d=3/m.pkl",
        "s3://b/m.pkl?versionId=3",
        "gs://b/m.pkl#1700000000",
        "hf://gpt2@main",
        "hf://distilbert-base-uncased-finetuned-sst-2-english@main",
        "models:/m@champion",
        "file://nas/x",
        "//nas/share/x",
        r"\\nas\share\x",
        r"C:\models\m.pkl",
        "org/model",
        "team/project/model:v3",
        "git@git.example:org/m.git",
        f"git+https://git.example/org/m.git@v1#{'a1' * 20}",
        f"docker://model:v3@sha256:{DIGEST}",
        f"oci://registry.example:5000/m@sha256:{DIGEST}",
        "abfss://container@account.example/m.pkl",
        "https://models.example:8443/get?id=7&tokenizer=bert&author=a@b&sigma=2#part",
        "https://models.example:8443?owner=a@b",
    ],
)
def test_an_address_is_kept_as_given(address, caplog):
    assert describe(address, DIGEST) == {"uri": address, "sha256": DIGEST}
    assert not caplog.text


@pytest.mark.parametrize(
    ("address", "kept"),
    [
        ("https://ann:p@ss@m.example/a", "https://m.example/a"),
        ("https://ann@corp.example:pass@m.example/a", "https://m.example/a"),
        ("git+https://secret@m.example/a@v1", "git+https://m.example/a@v1"),
        (f"hf://hf_{TOKEN}@org/m", "hf://org/m"),
        ("sftp://ann:secret@m.example/a", "sftp://ann@m.example/a"),
        ("zip://a::s3://key:se/cret@b/a.zip", "zip://a::s3://b/a.zip"),
        ("https://m.example/a?sig=secret&id=7&api_key=secret", "https://m.example/a?id=7"),
        ("s3://b/lr=1&d=3/a?X-Amz-Credential=s&X-Amz-Security-Token=s", "s3://b/lr=1&d=3/a"),
        ("https://m.example/a?t=eyJhbGci.x.y#access_token=secret", "https://m.example/a"),
        (f"https://m.example/a?{TOKEN}", "https://m.example/a"),
        ("azure:Name=m;AccountKey=se/cret==;Path=a", "azure:Name=m;Path=a"),
    ],
)
def test_only_the_secret_is_taken_out(address, kept, caplog):
    assert describe(address, DIGEST)["uri"] == kept
    assert f"kept as {kept}, without" in caplog.text


def test_a_local_file_is_kept_by_its_absolute_path():
    path = Path("model:v3").absolute()
    path.write_bytes(b"01")
    for given in ("model:v3", path.as_uri(), f"file://localhost{path}", Path("model:v3")):
        assert describe(given, None)["uri"] == str(path)
    for given in ("./later.bin", Path("later.bin")):
        assert describe(given, DIGEST)["uri"] == str(Path("later.bin").absolute())


def test_a_deploy_script_reads_the_address_and_checks_a_copy(log):
    Path("copy.bin").write_bytes(b"01")
    digest = describe("copy.bin", None)["sha256"]
    run = log.record("faults", model="m", artifact="azureml:m:3", artifact_sha256=digest, **COUNTS)
    assert log.show(run.id).artifact["uri"] == "azureml:m:3"
    with pytest.raises(evallog.InputError, match="local copy"):
        log.check_artifact(run)
    assert log.check_artifact(run, "copy.bin").ok and not log.check_artifact(run, "gone.bin").ok
