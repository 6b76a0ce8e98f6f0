"""The cluster that `engine: dask` starts on this machine."""

import logging
import multiprocessing
import os
import socket
import ssl
import threading
import time
from contextlib import suppress

import psutil
import pytest
from distributed import Client, Security
from distributed.comm import connect

import convexlearn as cl
from convexlearn.data.files import read_table
from convexlearn.data.pieces import pieces_in
from convexlearn.distributed.cluster.connection import local_cluster

ROWS = {"x": [1.0, 2.0, 3.0, 4.0], "y": [1.0, 2.5, 2.9, 4.2]}


def listening_ports():
    """Those of this process and its children."""
    ports = set()
    for process in [psutil.Process(), *psutil.Process().children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            sockets = process.net_connections()
            ports |= {each.laddr for each in sockets if each.status == psutil.CONN_LISTEN}
    return ports


def workers_processes():
    found = set()
    for child in psutil.Process().children():
        with suppress(psutil.NoSuchProcess):
            if "spawn_main" in " ".join(child.cmdline()):
                found.add(child)
    return found


def answer_to(port, context):
    """The first bytes that a port sends once it is greeted, with or without TLS."""
    with suppress(OSError), socket.create_connection(port, timeout=10) as plain:
        line = context.wrap_socket(plain) if context else plain
        with line:
            line.sendall(b"GET /health HTTP/1.0\r\n\r\n")
            return line.recv(64)
    return b""


def test_every_port_admits_only_our_own_credentials_and_the_process_is_left_alone():
    anonymous = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    anonymous.check_hostname = False
    anonymous.verify_mode = ssl.CERT_NONE
    stranger = Security.temporary().get_connection_args("client")["ssl_context"]
    stranger.verify_mode = ssl.CERT_NONE

    def state():
        handlers = list(logging.getLogger("distributed.scheduler").handlers)
        return dict(os.environ), multiprocessing.get_start_method(allow_none=True), handlers

    others, before = listening_ports(), state()
    with local_cluster(1) as cluster, Client(cluster, set_as_default=False) as client:
        ports = listening_ports() - others
        # The scheduler, the worker and its nanny.
        assert len(ports) == 3 and {port.ip for port in ports} == {"127.0.0.1"}
        ours = cluster.security.get_connection_args("client")
        for port in ports:
            line = client.sync(connect, f"tls://{port.ip}:{port.port}", **ours)
            client.sync(line.close)
            assert answer_to(port, ours["ssl_context"])
            assert not answer_to(port, anonymous) and not answer_to(port, stranger)
            # TLS may answer plain text with an alert, which is its record of type 21.
            assert answer_to(port, None)[:1] in (b"", b"\x15")
        assert client.submit(abs, -3).result() == 3
    assert state() == before


def test_a_worker_lost_at_start_up_gives_a_message_and_leaves_no_process():
    others = workers_processes()

    def kill_one():
        deadline = time.monotonic() + 60
        while not (started := workers_processes() - others) and time.monotonic() < deadline:
            time.sleep(0.01)
        started.pop().kill()

    killer = threading.Thread(target=kill_one)
    killer.start()
    with pytest.raises(cl.ConvexLearnError, match="The local cluster did not start"):
        cl.solve({"loss": "absolute", "solve": {"engine": "dask", "workers": 2}}, ROWS, "y")
    killer.join()
    assert not psutil.wait_procs(workers_processes() - others, timeout=20)[1]


@pytest.mark.parametrize("regularizer", ["l2", "{type: l2, strength: [1, 2]}"])
def test_export_does_not_connect_to_a_scheduler(regularizer, run, write, tmp_path):
    write("rows.csv", "x,y\n1,1\n2,3\n3,4\n")
    with socket.create_server(("127.0.0.1", 0)) as scheduler:
        scheduler.setblocking(False)
        spec = write(
            "spec.yaml",
            "data: {train: rows.csv}\noutputs: {target: y}\nloss: absolute\n"
            f"regularizer: {regularizer}\n"
            f"solve: {{scheduler: 'tcp://127.0.0.1:{scheduler.getsockname()[1]}'}}\n",
        )
        assert run("export", spec, "--out", tmp_path / "program.cbf")[0] == 2
        with pytest.raises(cl.SpecError, match="A program"):
            cl.to_cvxpy(spec)
        in_memory = "--set", "solve.engine=memory", "--set", "regularizer=l2"
        assert run("export", spec, "--out", tmp_path / "program.cbf", *in_memory)[0] == 0
        with pytest.raises(BlockingIOError):
            scheduler.accept()


def test_a_part_that_changes_after_it_was_listed_is_refused(tmp_path):
    for name in ("longer", "rewritten", "copied"):
        (tmp_path / f"{name}.csv").write_text("x,y\n1,2\n")
    copied, longer, rewritten = pieces_in(tmp_path)
    (tmp_path / "longer.csv").write_text("x,y\n1,2\n3,4\n")
    os.utime(tmp_path / "rewritten.csv", (0, rewritten.stamp.seen + 1))
    os.utime(tmp_path / "copied.csv", (0, copied.stamp.seen - 60))
    assert read_table(copied).n_rows == 1
    for piece in (longer, rewritten):
        with pytest.raises(cl.DataError, match="changed while its rows were in use"):
            read_table(piece)
