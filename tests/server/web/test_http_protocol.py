"""A response's head waits for its body only as long as that is on its way."""

import socket

import httpx2


def connect(server):
    return socket.create_connection(("127.0.0.1", httpx2.URL(server.url).port), timeout=30)


def read_until(connection, mark):
    received = b""
    while mark not in received:
        part = connection.recv(65536)
        assert part, received
        received += part
    return received


def test_a_client_that_waits_for_leave_to_send_its_body_gets_it(server, admin):
    head = "POST /threads HTTP/1.1\r\nHost: here\r\nExpect: 100-continue\r\nContent-Length: 2\r\n"
    with connect(server) as connection:
        connection.sendall(
            f"{head}Authorization: {admin.headers['Authorization']}\r\n\r\n".encode()
        )
        assert read_until(connection, b"\r\n\r\n").startswith(b"HTTP/1.1 100 ")
        connection.sendall(b"{}")
        assert read_until(connection, b"thread_id").startswith(b"HTTP/1.1 200 ")


def test_pipelined_requests_are_answered_in_order_before_the_socket_closes(server):
    lines = ["GET /ok", "HEAD /nowhere", "GET /threads/search", "GET /live"]
    requests = "\r\n".join(f"{line} HTTP/1.1\r\nHost: here\r\n" for line in lines)
    with connect(server) as connection:
        connection.sendall(f"{requests}Connection: close\r\n\r\n".encode())
        answers = connection.makefile("rb").read().split(b"HTTP/1.1 ")[1:]
    assert [answer[:3] for answer in answers] == [b"200", b"404", b"405", b"200"]
