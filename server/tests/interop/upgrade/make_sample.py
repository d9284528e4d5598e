"""Writes the sample of a release's files that server/tests/black_box/commands/released.rs opens.

After a release, from this directory: ../run upgrade -- make_sample.py
"""

import subprocess
from pathlib import Path

from contents import begin, fill, transactional
from nodes import OLD, Node, release_of, running
from processes import PATIENCE

SAMPLES = Path(__file__).parents[2] / "black_box" / "released"


def test_make_sample(tmp_path: Path) -> None:
    node = Node(tmp_path, 1)
    node.flags.append(f"--data-dir={node.data.with_name('second')}")
    with running([node]):
        fill(node)
        # Enough for an index, and for a file of aborted transactions.
        node.output("topic create large --config retention.ms=-1", binary=OLD)
        for number in range(36):
            node.output("produce large", str(number % 10) * 70_000, OLD)
        producer = transactional(node, "payer")
        for _ in range(300):
            begin(producer, "aborted")
            producer.abort_transaction(PATIENCE)
        # The sample must not age.
        node.output("topic alter payments --config retention.ms=-1", binary=OLD)
        node.stop()
        assert any(tmp_path.rglob("*.idx")) and any(tmp_path.rglob("*.txn"))
        node.start(OLD)
        node.output("produce orders", "only-in-the-journal\n", OLD)
        node.kill()
    holders = [it for it in tmp_path.rglob("*.log") if b"only-in-the-journal" in it.read_bytes()]
    assert not holders
    SAMPLES.mkdir(exist_ok=True)
    archive = SAMPLES / f"{release_of(OLD)}.tar.gz"
    pack = ["tar", "--create", "--gzip", "--sparse", "--exclude=spare-*", f"--file={archive}"]
    subprocess.run([*pack, "data", "second"], cwd=node.data.parent, check=True)
