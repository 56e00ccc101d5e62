"""The FastAPI application."""

from fastapi import FastAPI
from fastapi_offline import FastAPIOffline

import refh
from service.engine import Engine
from service.problems import install_handlers
from service.routes.documentation import PROBLEMS
from service.routes.rollouts import add_rollout_routes
from service.routes.status import add_status_routes
from service.routes.streams import add_stream_routes


def create_app(engine: Engine) -> FastAPI:
    # Rigs are often offline and neural data is health data, so /docs loads nothing from the
    # internet, and no environment variable can turn on an exporter.
    app = FastAPIOffline(
        title="refh",
        summary="Denoised counts, decoded behaviour and predictions for streams of spike counts.",
        version=refh.__version__,
        redoc_url=None,
        responses=PROBLEMS,
        swagger_ui_parameters={"tryItOutEnabled": True, "validatorUrl": None},
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    install_handlers(app)
    for add_routes in (add_stream_routes, add_rollout_routes, add_status_routes):
        add_routes(app.router, engine)
    return app
