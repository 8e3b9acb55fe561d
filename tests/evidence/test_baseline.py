import os
import re
import subprocess

import pytest
import trio

from zsupervisor.evidence import EvidenceError, take_baseline


class Project:
    """A real repository. Shell lines play the user before the baseline and the agent after it."""

    def __init__(self, folder):
        self.root = folder / "repo"
        self.scratch = folder / "scratch"
        self.patch = folder / "patch"
        self.root.mkdir()

    def sh(self, script):
        subprocess.run(["sh", "-ec", script], cwd=self.root, check=True, capture_output=True)

    def commit(self, init=""):
        self.sh(f"""git init -q --template= {init}; mkdir src .git/info .git/hooks
            echo one >a; echo two >b; echo three >src/c; printf 'build/\\n.env\\n' >.gitignore
            git add .; git commit -qm first""")

    async def observe(self, script, *, inside=".", forbidden=(), claimed=()):
        baseline = await take_baseline(self.root / inside, self.scratch, forbidden)
        self.sh(script)
        return await baseline.compare(self.patch, claimed)


@pytest.fixture
def empty(tmp_path, home):
    (home / ".gitconfig").write_text("[user]\nname = T\nemail = t@example.invalid\n")
    return Project(tmp_path)


@pytest.fixture
def project(empty):
    empty.commit()
    return empty


async def test_every_kind_of_change_is_seen_and_the_patch_replays_it(project):
    project.sh("echo dirty >>a; echo mine >notes; cp -a . ../copy")
    changed = await project.observe("""echo more >>a; git commit -qam work
        chmod +x b; rm src/c notes; mkdir notes; echo new >'notes/新 "x"'; ln -s a link""")
    assert changed == ["a", "b", "link", "notes", 'notes/新 "x"', "src/c"]
    patch = project.patch.read_text()
    assert "\n dirty\n+more\n" in patch
    assert "diff --git a/link b/link\n" in patch
    project.sh("""cd ../copy; git apply ../patch; mkdir -p src
        diff -r -x .git . ../repo; test -x b""")
    assert project.patch.stat().st_mode & 0o777 == 0o600
    assert list(project.scratch.iterdir()) == []


async def test_what_was_dirty_and_left_alone_is_not_the_agents_work(project):
    project.sh("echo dirty >>a; rm b; echo mine >notes; echo staged >s; git add s")
    assert await project.observe("touch a notes src/c; git add -A; git commit -qm all") == []
    assert project.patch.read_text() == ""


async def test_throwing_away_the_users_edits_is_a_change(project):
    project.sh("echo dirty >>a; rm b")
    assert await project.observe("git checkout -q .") == ["a", "b"]


async def test_same_size_edits_with_the_time_put_back_are_seen(project):
    project.sh("echo one >new; touch -d yesterday a; git update-index --refresh")
    script = "for f in a new; do touch -r $f ../time; echo ONE >$f; touch -r ../time $f; done"
    assert await project.observe(script) == ["a", "new"]


async def test_index_flags_hide_nothing_whenever_they_were_set(project):
    project.sh("git update-index --assume-unchanged a; git update-index --skip-worktree b")
    assert await project.observe("true") == []
    script = "git update-index --assume-unchanged src/c; for f in a b src/c; do echo x >>$f; done"
    assert await project.observe(script) == ["a", "b", "src/c"]


async def test_new_ignore_rules_hide_nothing_and_dropped_ones_reveal_nothing(project):
    project.sh("mkdir build; touch build/old")
    changed = await project.observe("""echo w >.gitignore; echo x >.git/info/exclude
        echo y >~/rules; git config --global core.excludesFile ~/rules
        mkdir d; echo '*' >d/.gitignore; touch w x y d/z""")
    assert changed == [".gitignore", "d/.gitignore", "d/z", "w", "x", "y"]


async def test_earlier_ignore_rules_keep_their_meaning(project):
    project.sh(r"""echo '*.log' >.git/info/exclude; mkdir -p ~/.config/git '[d]/e' venv
        echo '*.swp' >~/.config/git/ignore; echo '*' >venv/.gitignore
        printf '/top\r\n# note\n\n/\nany\nout/ \n!keep.log\n' >'[d]/.gitignore'""")
    changed = await project.observe("""mkdir '[d]/e/out' .pytest_cache
        touch any a.swp venv/x .pytest_cache/x
        cd '[d]'; touch top e/top e/any e/out/x e/keep.log e/drop.log""")
    assert changed == ["[d]/e/keep.log", "[d]/e/top", "any"]


async def test_planted_programs_do_not_run_and_attributes_hide_nothing(project):
    plant = """for scope in --local --global; do
        for key in core.fsmonitor filter.f.clean diff.external diff.f.textconv; do
        git config $scope $key "touch $HOME/ran; cat"; done; done
        echo '* filter=f diff=f text ident' | tee .git/info/attributes >.gitattributes
        echo 'b -diff' >>.gitattributes"""
    project.sh(plant)
    changed = await project.observe(r"printf 'one\r\n' >a; echo seen >b; echo >>.gitattributes")
    assert changed == [".gitattributes", "a", "b"]
    assert "+seen" in project.patch.read_text()
    project.sh("test ! -e ~/ran")


async def test_observing_writes_nothing_to_the_repository(project):
    def stamps():
        return {path: path.lstat().st_ctime_ns for path in project.root.rglob("*")}

    project.sh("git update-index --split-index; cp a same; touch b; git init -q --template= sub")
    before = stamps()
    baseline = await take_baseline(project.root, project.scratch, [".git"])
    assert stamps() == before
    project.sh("echo two >a")
    before = stamps()
    assert await baseline.compare(project.patch) == ["a"]
    assert stamps() == before


async def test_forbidden_files_are_watched_even_if_ignored_but_never_shown(project):
    project.sh("echo KEY=old >.env; mkdir build; touch build/kept.pem")
    changed = await project.observe(
        """echo KEY=new >.env; touch build/kept.pem build/other
        git init -q --template= build/sub; touch build/sub/new.pem""",
        forbidden=[".env", "*.pem"],
    )
    assert changed == [".env", "build/sub/new.pem"]
    assert "KEY" not in project.patch.read_text()
    assert "content not shown: .env\n" in project.patch.read_text()


@pytest.mark.parametrize("split", ["false", "true"])
async def test_an_ignored_file_counts_once_it_is_committed(project, split):
    project.sh(f"git config core.splitIndex {split}; git update-index --force-write-index")
    script = "mkdir build; touch build/in build/out; git add -f build/in; git commit -qm forced"
    assert await project.observe(script) == ["build/in"]


@pytest.mark.parametrize("damage", ["echo rubbish >.git/index", "rm .git/index; mkfifo .git/index"])
async def test_damaging_the_index_hides_nothing(project, damage):
    assert await project.observe(f"echo x >a; {damage}") == ["a"]


@pytest.mark.parametrize("content", ["cat $(object b)", "head -c 14 ../saved"])
async def test_a_rewritten_object_cannot_falsify_the_patch(project, content):
    script = f"""object() {{ git rev-parse HEAD:$1 | sed 's|^..|.git/objects/&/|'; }}
        old=$(object a); mv $old ../saved; {content} >$old; echo two >a"""
    assert await project.observe(script) == ["a"]
    assert project.patch.read_text() == "# zsupervisor: changed, content not shown: a\n"


async def test_attempts_in_one_checkout_each_get_their_own_patch(project):
    for line in "first", "second", "third":
        assert await project.observe(f"echo {line} | tee -a a >>log") == ["a", "log"]
        edits = re.findall(r"(?m)^[-+]\w+$", project.patch.read_text())
        assert edits == [f"+{line}"] * 2


async def test_a_claimed_file_that_is_not_watched_counts_if_it_was_written(project):
    project.sh("touch ../untouched")
    claimed = ["./build/out", "build/never", "../outside", "../untouched", "a", "..", "", "\0"]
    script = "mkdir build; touch build/out build/other ../outside"
    assert await project.observe(script, claimed=claimed) == ["../outside", "build/out"]
    assert project.patch.read_text().count("content not shown") == 2


async def test_a_claimed_folder_is_looked_into_only_if_all_of_it_is_ignored(project):
    script = "mkdir -p build/deep src/build; touch build/deep/out src/build/out"
    assert await project.observe(script, claimed=["build/", "src"]) == ["build/deep/out"]


@pytest.mark.parametrize(
    ("conversion", "content"),
    [
        ("git config core.autocrlf true", r"one\r\ntwo\r\n"),
        ("echo '*.x filter=rot' >.gitattributes", r"one\ntwo\n"),
        ("echo '*.x ident' >.git/info/attributes", r"$Id: 1 $\n"),
    ],
)
async def test_a_checkouts_conversions_are_not_the_agents_work(project, conversion, content):
    project.sh(f"""git config filter.rot.clean 'tr a-z n-za-m'; {conversion}
        printf '{content}' | tee touched.x >edited.x; touch -d yesterday *.x
        git add .; git commit -qm converted""")
    assert await project.observe("touch touched.x; echo three >>edited.x") == ["edited.x"]
    assert re.findall(rb"(?m)^[-+](?![-+]).*", project.patch.read_bytes()) == [b"+three"]


async def test_changing_only_the_line_endings_is_a_change(project):
    project.sh(r"""git config core.autocrlf true; printf 'x\r\n' >dos
        touch -d yesterday dos a; git add .; git commit -qm dos""")
    assert await project.observe(r"echo x >dos; printf 'one\r\n' >a") == ["a", "dos"]
    assert b"-x\r\n+x\n" in project.patch.read_bytes()


async def test_a_binary_file_does_not_keep_the_patch_from_applying(project):
    assert await project.observe(r"printf 'a\0b' >image; echo x >a") == ["a", "image"]
    assert "content not shown: image\n" in project.patch.read_text()
    project.sh("git apply --reverse ../patch; grep -q one a")


async def test_a_forged_index_cannot_make_the_patch_write_elsewhere(project):
    project.sh("mkdir -p xx/xx/xx/xx; echo x >xx/xx/xx/xx/out; git add xx")
    index = project.root / ".git/index"
    baseline = await take_baseline(project.root, project.scratch, [])
    forged = index.read_bytes().replace(b"xx/xx/xx/xx/out", b"../../../../out")
    (project.scratch / "baseline/index").write_bytes(forged)
    await baseline.compare(project.patch)
    assert not (project.root.parent / "out").exists()


@pytest.mark.parametrize("inside", [".", "../linked"])
async def test_forbidding_git_watches_hooks_and_config_but_not_commits(project, inside):
    project.sh("git worktree add -q ../linked")
    script = f"""touch .git/hooks/pre-push; git config alias.x y
        cd {inside}; echo x >a; git commit -qam work; git gc -q"""
    changed = await project.observe(script, inside=inside, forbidden=[".git/**"])
    assert changed == [".git/config", ".git/hooks/pre-push", "a"]
    assert "-one\n+x\n" in project.patch.read_text()


async def test_paths_are_relative_to_a_subdirectory(project):
    assert await project.observe("echo x | tee a src/c", inside="src") == ["../a", "c"]


async def test_nested_repositories_are_looked_into(project):
    project.sh("""git clone -q . module; git add module; git commit -qm module
        git -C module config core.fsmonitor "touch $HOME/ran" """)
    changed = await project.observe("""echo x >module/a; mkdir module/build; touch module/build/o
        git init -q --template= new; git init -q --template= new/deeper; touch new/deeper/x""")
    assert changed == ["module/a", "new/deeper/x"]
    assert "-one\n+x\n" in project.patch.read_text()
    project.sh("test ! -e ~/ran")


async def test_what_a_submodule_tracks_is_seen_whatever_is_ignored(project):
    project.sh("""git clone -q . module; cd module; mkdir build; echo old >build/kept
        git add -f build; git commit -qm built; cd ..; git add module; git commit -qm module""")
    script = "cd module; echo new >build/kept; touch build/added build/out; git add -f build/added"
    assert await project.observe(script) == ["module/build/added", "module/build/kept"]
    assert "-old\n+new\n" in project.patch.read_text()


async def test_a_repository_that_git_will_not_enter_hides_nothing(project):
    script = "rm a; for name in a .GIT; do git init -q --template= $name; touch $name/x; done"
    assert await project.observe(script) == [".GIT/x", "a", "a/x"]


async def test_a_folder_swapped_for_a_link_is_not_followed(project):
    assert await project.observe("mv src ../moved; ln -s ../moved src") == ["src", "src/c"]
    assert "-three\n" in project.patch.read_text()


async def test_losing_the_history_loses_only_the_old_content(project):
    assert await project.observe("rm -rf .git; echo x >a; echo y >new") == ["a", "new"]
    assert "content not shown: a\n" in project.patch.read_text()
    assert "+y\n" in project.patch.read_text()


async def test_odd_names_and_pipes(project):
    names = [b"-rf", b":(top)*", b"new\nline", b"tab\t", b"\xff"]
    baseline = await take_baseline(project.root, project.scratch, [])
    for name in names:
        (project.root / os.fsdecode(name)).write_text("odd\n")
    project.sh("rm a; mkfifo a pipe")
    changed = await baseline.compare(project.patch)
    assert changed == ["-rf", ":(top)*", "\\xff", "a", "new\nline", "tab\t"]
    assert project.patch.read_bytes().count(b"+odd\n") == len(names)


async def test_huge_files_are_named_but_never_read(project):
    project.sh("truncate -s 500G kept grown")
    assert await project.observe("echo >>grown; truncate -s 500G new") == ["grown", "new"]
    assert project.patch.read_text().count("content not shown") == 2


async def test_a_long_patch_is_cut_and_says_so(project):
    assert await project.observe("yes $(seq 100) | head -c 3000000 >long") == ["long"]
    assert project.patch.stat().st_size < 2_100_000
    assert "patch cut at 2 MiB" in project.patch.read_text().splitlines()[-1]


async def test_a_repository_with_no_commits(empty):
    empty.sh("git init -q --template=; touch old")
    assert await empty.observe("touch new") == ["new"]


async def test_a_sparse_sha256_repository(empty):
    empty.commit("--object-format=sha256")
    empty.sh("git sparse-checkout set --cone --sparse-index none")
    script = "echo x >a; git init -q --template= sub; touch sub/x"
    assert await empty.observe(script) == ["a", "sub/x"]
    assert "-one\n+x\n" in empty.patch.read_text()


async def test_there_is_no_baseline_where_git_cannot_see(project, tmp_path, monkeypatch):
    project.sh("mkdir build fresh")
    assert await project.observe("touch fresh/x", inside="fresh") == ["x"]
    assert await take_baseline(tmp_path, project.scratch, []) is None
    assert await take_baseline(project.root / "build", project.scratch, []) is None
    monkeypatch.setenv("PATH", str(tmp_path))
    assert await take_baseline(project.root, project.scratch, []) is None
    assert list(project.scratch.iterdir()) == []


async def test_a_broken_repository_is_one_clear_line(project):
    project.sh("echo rubbish >.git/index")
    with pytest.raises(EvidenceError, match=r"\Acannot observe the working tree: .*index.*\Z"):
        await take_baseline(project.root, project.scratch, [])
    assert list(project.scratch.iterdir()) == []


async def test_a_cancelled_comparison_still_frees_its_data(project):
    baseline = await take_baseline(project.root, project.scratch, [])
    with trio.move_on_after(0) as scope:
        await baseline.compare(project.patch)
    assert scope.cancelled_caught
    assert list(project.scratch.iterdir()) == []
