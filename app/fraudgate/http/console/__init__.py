"""The console at GET /, and the admin routes that it reads."""

from fastapi import FastAPI

from fraudgate.http.service import Service


def add_routes(api: FastAPI, service: Service) -> None:
    pass
