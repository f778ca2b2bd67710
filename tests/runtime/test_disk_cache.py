"""Machine code on disk: found again, never stale, bounded, and harmless when it is broken."""

import importlib
import os
import runpy
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import luisa_lang as lc
from luisa_lang.runtime import disk_cache

CODE_BYTES = 968  # an entry has 1,000


@pytest.fixture
def folder(tmp_path, settings):
    settings(cache_dir=tmp_path / "cache")
    return tmp_path / "cache"


def entries(folder):
    return sorted(folder.rglob("*.luisa-kernel"))


def code_of(source):
    return source.encode().ljust(CODE_BYTES, b".")


def is_hit(source):
    made = []
    assert disk_cache.fetch(source, lambda: made.append(source) or code_of(source)) == code_of(source)
    return not made


def test_each_source_is_made_once(folder):
    assert [is_hit(source) for source in "abab"] == [False, False, True, True]


def test_none_turns_it_off(folder, settings):
    is_hit("a")
    settings(cache_dir=None)
    assert not any(map(is_hit, "abb"))
    assert len(entries(folder)) == 1


@pytest.mark.parametrize(
    "damage",
    [
        lambda e: b"",
        lambda e: e[:10],
        lambda e: e[:-1],
        lambda e: e + b"!",
        lambda e: e[:99] + b"!" + e[100:],
    ],
    ids=["empty", "short", "truncated", "extended", "changed"],
)
def test_a_damaged_entry_is_made_again(folder, damage):
    is_hit("a")
    [entry] = entries(folder)
    entry.write_bytes(damage(entry.read_bytes()))
    assert [is_hit("a"), is_hit("a")] == [False, True]


@pytest.mark.skipif(os.name != "posix", reason="needs owners and modes")
def test_an_entry_that_another_user_may_have_written_is_a_miss(folder, monkeypatch):
    is_hit("a")
    [entry] = entries(folder)
    entry.chmod(0o666)
    assert [is_hit("a"), is_hit("a")] == [False, True]
    if os.geteuid() == 0:
        os.chown(entry, 12345, -1)
    else:
        monkeypatch.setattr(os, "geteuid", lambda: entry.stat().st_uid + 1)
    assert not is_hit("a")


def test_a_sound_entry_under_another_name_is_a_miss(folder):
    assert not any(map(is_hit, "ab"))
    first, second = entries(folder)
    second.write_bytes(first.read_bytes())
    assert sorted(map(is_hit, "ab")) == [False, True]


@pytest.mark.parametrize("name", ["file", "file/cache", "x" * 5000, "a\0b"], ids=range(4))
def test_an_impossible_folder_is_a_miss(tmp_path, settings, name):
    (tmp_path / "file").write_text("mine")
    settings(cache_dir=tmp_path / name)
    assert not any(map(is_hit, "aa"))
    assert (tmp_path / "file").read_text() == "mine"


def test_a_read_only_folder_still_gives_what_it_has(folder, monkeypatch):
    def refuse(*args, **kwargs):
        raise PermissionError

    is_hit("a")
    for name in ("open", "mkdir", "utime"):  # a mode would not stop root
        monkeypatch.setattr(os, name, refuse)
    assert [is_hit(source) for source in "abb"] == [True, False, False]


def test_a_failed_store_leaves_nothing(folder):
    is_hit("a")
    [entry] = entries(folder)
    entry.unlink()
    entry.mkdir()
    assert not any(map(is_hit, "aa"))
    assert entries(folder) == [entry]


def test_an_error_of_the_compiler_passes_through(folder):
    with pytest.raises(FileNotFoundError):
        disk_cache.fetch("a", (folder / "absent").read_bytes)
    assert not is_hit("a")


def test_a_tilde_is_the_home_folder(tmp_path, settings, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path / "home"))
    settings(cache_dir="~/kernels")
    is_hit("a")
    assert len(entries(tmp_path / "home" / "kernels")) == 1


@pytest.mark.skipif(os.name != "posix", reason="needs modes")
def test_other_users_get_no_access(folder):
    is_hit("a")
    assert [path.stat().st_mode & 0o077 for path in (folder, *folder.rglob("*"))] == [0, 0, 0]


def test_the_size_is_bounded_and_other_files_stay(folder, settings):
    settings(cache_bytes=32_000)
    others = [folder / "notes.txt", *(folder / f"{shard:x}" / "notes.txt" for shard in range(16))]
    for other in others:
        other.parent.mkdir(exist_ok=True)
        other.write_bytes(bytes(5000))
        os.utime(other, (0, 0))
    for number in range(300):
        is_hit(str(number))
    assert sum(entry.stat().st_size for entry in entries(folder)) == 32_000
    assert all(other.exists() for other in others)


def test_the_least_recently_used_entry_goes(folder, settings, monkeypatch):
    monkeypatch.setattr(disk_cache, "_SHARDS", 1)
    settings(cache_bytes=2000)
    for second, source in enumerate("ab"):
        before = set(entries(folder))
        is_hit(source)
        os.utime(*set(entries(folder)) - before, (second, second))
    assert [is_hit(source) for source in "acacb"] == [True, False, True, True, False]


def test_an_entry_that_cannot_fit_evicts_nothing(folder, settings, monkeypatch):
    monkeypatch.setattr(disk_cache, "_SHARDS", 1)
    settings(cache_bytes=2000)
    is_hit("a")
    assert disk_cache.fetch("large", lambda: bytes(2000)) == bytes(2000)
    assert is_hit("a") and len(entries(folder)) == 1


def test_stores_at_the_same_moment_keep_the_bound(folder, settings, monkeypatch):
    def after_another_store(*paths):
        monkeypatch.setattr(os, "replace", replace)
        is_hit("b")
        replace(*paths)

    replace = os.replace
    monkeypatch.setattr(disk_cache, "_SHARDS", 1)
    monkeypatch.setattr(os, "replace", after_another_store)
    settings(cache_bytes=1000)
    is_hit("a")
    assert len(entries(folder)) == 1


def test_readers_writers_and_evictions_may_interleave(folder, settings):
    """The cache has no lock, so threads meet as processes do."""
    settings(cache_bytes=16_000)
    with ThreadPoolExecutor(8) as pool:
        hits = list(pool.map(is_hit, [str(number // 3 % 40) for number in range(1500)]))
    assert any(hits) and len(entries(folder)) <= 16


# Whole processes

SCRIPT = """
import sys
import luisa_lang as lc
from luisa_lang.runtime import disk_cache

fetch, made = disk_cache.fetch, []
disk_cache.fetch = lambda source, make: fetch(source, lambda: made.append(source) or make())
device = lc.Device(sys.argv[1])

for case in sys.argv[2:]:
    operator, SCALE = case[0], lc.i32(int(case[1:]))
    exec(f"def fill(out): i = lc.dispatch_id().x; out[i] = i {operator} SCALE")
    out = device.create_buffer(lc.i32, 4)
    device.run(lc.kernel(fill)(out).dispatch(4))
    print(*out.numpy(), "compiled" if made else "cached")
    made.clear()
"""


@pytest.mark.slow
def test_a_later_process_hits_unless_the_kernel_or_a_global_has_changed(compiled_device, folder):
    if compiled_device.name not in ("cpu", "cuda"):
        pytest.skip("its driver makes the machine code, and has a cache of its own")
    paths = [str(Path(lc.__file__).parent.parent), *filter(None, [os.environ.get("PYTHONPATH")])]
    env = {"PYTHONPATH": os.pathsep.join(paths), "PYTHONHASHSEED": "random", "LUISA_CACHE_DIR": str(folder)}

    def run(*cases):
        command = [sys.executable, "-c", SCRIPT, compiled_device.name, *cases]
        return subprocess.check_output(command, env=os.environ | env, text=True).splitlines()

    with ThreadPoolExecutor(2) as pool:
        [either], [last] = sorted(pool.map(run, ["*3", "*3"]))
    assert either in ("0 3 6 9 cached", "0 3 6 9 compiled") and last == "0 3 6 9 compiled"
    assert run("*3", "*5", "+3") == ["0 3 6 9 cached", "0 5 10 15 compiled", "3 4 5 6 compiled"]


def test_it_is_on_unless_the_variable_is_empty(monkeypatch):
    def at_import():
        return runpy.run_path(importlib.import_module("bytecode_frontend.settings").__file__)[
            "settings"
        ].cache_dir

    monkeypatch.setenv("LUISA_CACHE_DIR", "")
    assert at_import() is None
    monkeypatch.delenv("LUISA_CACHE_DIR")
    assert "luisa-lang" in Path(at_import()).parts and Path(at_import()).is_absolute()
