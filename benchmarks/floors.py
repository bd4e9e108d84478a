"""The least that a job could take: an empty ASGI reply, and a bare parse with bare ONNX Runtime.

python benchmarks/floors.py payments.csv
"""

import sys

from fraudgate.bundle import shipped


async def empty_reply(scope, receive, send):
    await receive()
    await send({"type": "http.response.start", "status": 200, "headers": [(b"content-length", b"2")]})
    await send({"type": "http.response.body", "body": b"{}"})


def bare_model():
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(shipped() / "xgboost.onnx", options)
    return lambda matrix: session.run(["probability"], {"features": matrix})[0]


if __name__ == "__main__":
    import polars as pl

    bare_model()(pl.read_csv(sys.argv[1]).cast(pl.Float32).to_numpy(order="c"))
