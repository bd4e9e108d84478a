"""The console at GET /, and the admin routes that it reads."""

from fastapi import FastAPI

from fraudgate.http.console.admin import add_admin_routes
from fraudgate.http.console.page import add_page
from fraudgate.http.service import Service


def add_routes(api: FastAPI, service: Service) -> None:
    add_page(api)
    add_admin_routes(api, service)
