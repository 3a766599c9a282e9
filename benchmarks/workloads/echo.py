"""Echo servers on asyncio's three socket interfaces."""

import asyncio
import contextlib
import socket


class Echo(asyncio.Protocol):
    def connection_made(self, transport: asyncio.Transport) -> None:
        self.transport = transport

    def data_received(self, data: bytes) -> None:
        self.transport.write(data)


class DatagramEcho(asyncio.DatagramProtocol):
    def connection_made(self, transport: asyncio.DatagramTransport) -> None:
        self.transport = transport

    def datagram_received(self, data: bytes, address: tuple[str, int]) -> None:
        self.transport.sendto(data, address)


async def echo_stream(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.suppress(ConnectionError):
        while data := await reader.read(65536):
            writer.write(data)
            await writer.drain()
    writer.close()


async def protocol(sockets: list[socket.socket]) -> object:
    return await asyncio.get_running_loop().create_server(Echo, sock=sockets[0])


async def stream(sockets: list[socket.socket]) -> object:
    return await asyncio.start_server(echo_stream, sock=sockets[0])


async def datagram(sockets: list[socket.socket]) -> object:
    return await asyncio.get_running_loop().create_datagram_endpoint(DatagramEcho, sock=sockets[0])
