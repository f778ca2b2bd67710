"""Windows as videos, on SDL's driver without a screen, and in a Jupyter kernel."""

import base64
import gc
import threading

import numpy as np
import pytest

import luisa_lang as lc
from luisa_lang.graphics.media.windows import notebook
from luisa_lang.graphics.media.windows import window as window_module
from tests.support.scripts import ROOT

av = pytest.importorskip("av")
pygame = pytest.importorskip("pygame")

COLOR, STORED = (0.2158605, 1, 0), (128, 255, 0)
IMAGE = np.full((20, 40, 3), COLOR, np.float32)


@pytest.fixture(autouse=True)
def no_display(monkeypatch, tmp_path):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def desktop(monkeypatch):
    monkeypatch.setattr(window_module, "has_display", lambda: True)
    pygame.display.init()
    yield
    pygame.display.quit()


def frames_of(path):
    with av.open(str(path)) as video:
        return [frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)]


def post(window, kind, **fields):
    pygame.event.post(pygame.event.Event(kind, window=window._screen._window, **fields))


def test_without_a_display_a_loop_ends_and_leaves_a_new_video(tmp_path, capsys):
    (tmp_path / "my-scene.mp4").write_text("earlier")
    with lc.Window("My scene") as window:
        while window.is_open:
            window.show(IMAGE)
    assert "my-scene-2.mp4" in capsys.readouterr().err
    assert (tmp_path / "my-scene.mp4").read_text() == "earlier"
    assert len(frames_of(window.video)) == window.frame == 120


@pytest.mark.parametrize("name", ["a b:é.mp4", "a.mkv", "a.mov"])
def test_a_video_keeps_colours_and_pads_odd_sizes(tmp_path, name):
    with lc.Window(video=name, frames=3) as window:
        while window.is_open:
            window.show(lc.Device("cpu").from_numpy(IMAGE[1:, 1:], lc.float3))
    np.testing.assert_allclose(frames_of(tmp_path / name), np.full((3, 20, 40, 3), STORED), atol=3)
    with pytest.raises(RuntimeError, match="closed after 3 frames"):
        window.show(IMAGE)


def test_a_video_is_overwritten_only_on_request_and_with_a_frame(tmp_path):
    (tmp_path / "a.mp4").write_text("earlier")
    with pytest.raises(FileExistsError, match="overwrite=True"):
        lc.Window(video="a.mp4")
    lc.Window(video="a.mp4", overwrite=True).close()
    assert (tmp_path / "a.mp4").read_text() == "earlier"
    lc.Window(video="a.mp4", overwrite=True, frames=1).show(IMAGE)
    assert len(frames_of("a.mp4")) == 1


def test_a_video_is_completed_after_an_error_or_without_closing():
    with pytest.raises(ValueError, match="one size"), lc.Window(video="a.mp4") as window:
        window.show(IMAGE)
        window.show(IMAGE[2:])
    lc.Window(video="b.mp4").show(IMAGE)
    gc.collect()
    assert len(frames_of("a.mp4")) == len(frames_of("b.mp4")) == 1


def test_no_frames_leave_no_file(tmp_path):
    lc.Window().close()
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("options", [{"frames": 0}, {"fps": 0}, {"size": (0, 1)}, {"video": "a.gif"}])
def test_bad_options(options):
    with pytest.raises(ValueError, match="must"):
        lc.Window(**options)


def test_the_picture_and_the_mouse_are_fitted_to_the_window(desktop):
    with lc.Window(size=(80, 80)) as window:
        window.show(IMAGE)
        surface = window._screen._window.get_surface()
        assert [surface.get_at((40, y))[:3] for y in (19, 20)] == [(0, 0, 0), STORED]
        post(window, pygame.MOUSEMOTION, pos=(20, 30))
        window.show(IMAGE)
        post(window, pygame.MOUSEMOTION, pos=(40, 25))
        post(window, pygame.MOUSEBUTTONDOWN, button=3)
        post(window, pygame.MOUSEWHEEL, precise_y=2.0)
        window.show(IMAGE)
        assert (window.mouse, window.mouse_delta, window.wheel) == ((20, 2.5), (10, -2.5), 2)
        assert (window.buttons, window.clicked) == ({"right"}, ("right",))


def test_a_tap_between_two_frames_is_seen_once_by_its_own_window(desktop):
    with lc.Window() as window, lc.Window() as other:
        window.show(IMAGE)
        other.show(IMAGE)
        post(window, pygame.KEYDOWN, key=pygame.K_LSHIFT)
        post(window, pygame.KEYDOWN, key=pygame.K_RETURN)
        post(window, pygame.KEYUP, key=pygame.K_RETURN)
        other.show(IMAGE)
        assert window.is_open and other.pressed == ()
        window.show(IMAGE)
        assert (window.keys, window.pressed) == ({"shift"}, ("shift", "enter"))
        window.show(IMAGE)
        assert (window.keys, window.pressed) == ({"shift"}, ())
        post(window, pygame.WINDOWCLOSE)
        assert not window.is_open and other.is_open


NOTEBOOK = f"""
import sys
sys.path.insert(0, {str(ROOT)!r})
import numpy as np, luisa_lang as lc
from luisa_lang.graphics.media.windows import notebook
image = np.full((2, 3, 3), {COLOR})
"""
LOOP = """
with lc.Window() as window:
    while window.is_open:
        window.show(image)
        if window.pressed:
            print(window.pressed)
            window.close()
"""


def test_a_notebook_sends_the_last_of_many_quick_frames():
    pytest.importorskip("jupyter_rfb")
    screen, sent, has_last = notebook.Notebook(None, is_bounded=True), [], threading.Event()
    screen._canvas.send_frame = lambda rgb: (sent.append(rgb.max()), rgb.max() == 9 and has_last.set())
    for shade in range(10):
        screen.present(np.full((2, 3, 3), shade, np.uint8), "")
    assert has_last.wait(30) and sent == sorted(sent)


@pytest.mark.slow
def test_in_a_kernel_keys_arrive_while_the_cell_runs_and_the_last_picture_stays(tmp_path):
    pytest.importorskip("jupyter_rfb")
    pytest.importorskip("ipykernel", minversion="7")
    nbclient, v4 = pytest.importorskip("nbclient"), pytest.importorskip("nbformat.v4")

    class Browser(nbclient.NotebookClient):
        def process_message(self, message, cell, index):
            content = message["content"]
            if index == 1 and content.get("data", {}).get("content", {}).get("index") == 1:  # the first frame
                data = {"method": "custom", "content": {"type": "key_down", "key": "ArrowLeft"}}
                reply = self.kc.session.msg("comm_msg", {"comm_id": content["comm_id"], "data": data})
                self.kc.shell_channel.send(reply)
            return super().process_message(message, cell, index)

    sources = [NOTEBOOK, LOOP, "notebook._PATIENCE = 0.2" + LOOP]
    _, answered, ignored = Browser(v4.new_notebook(cells=[*map(v4.new_code_cell, sources)])).execute().cells
    assert "".join(output.get("text", "") for output in answered.outputs) == "('left',)\n"
    assert "no browser answered" in "".join(output.get("text", "") for output in ignored.outputs)
    (picture,) = [each.data["image/png"] for each in ignored.outputs if "image/png" in each.get("data", {})]
    (tmp_path / "a.png").write_bytes(base64.b64decode(picture))
    np.testing.assert_array_equal(lc.read_image("a.png", raw=True), np.full((2, 3, 3), STORED))
