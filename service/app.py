"""The FastAPI application."""

from fastapi_offline import FastAPIOffline
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp

import refh
from service.access import Access
from service.bodies import Bodies
from service.engine import Engine
from service.gate import Gate
from service.routes.dashboard import add_dashboard
from service.routes.documentation import PROBLEMS
from service.routes.frames import FrameRoutes, add_frame_routes
from service.routes.refusals import install_handlers
from service.routes.rollouts import add_rollout_routes
from service.routes.status import add_status_routes
from service.routes.streams import add_stream_routes
from service.upkeep import Upkeep


def create_app(engine: Engine, upkeep: Upkeep, access: Access) -> ASGIApp:
    # Rigs are often offline and neural data is health data, so /docs loads nothing from the
    # internet, and no environment variable can turn on an exporter.
    app = FastAPIOffline(
        title="refh",
        summary="Denoised counts, decoded behaviour and predictions for streams of spike counts.",
        version=refh.__version__,
        redoc_url=None,
        redirect_slashes=False,
        lifespan=upkeep.running,
        responses=PROBLEMS,
        swagger_ui_parameters={"tryItOutEnabled": True, "validatorUrl": None},
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    install_handlers(app)
    bodies = Bodies()
    frames = FrameRoutes(engine, bodies)
    add_frame_routes(app.router, engine, frames)
    add_stream_routes(app.router, engine, bodies)
    add_rollout_routes(app.router, engine)
    add_status_routes(app.router, engine, upkeep)
    add_dashboard(app, engine.ledger)
    if access.origins:
        app.add_middleware(CORSMiddleware, access.origins, allow_methods=["*"], allow_headers=["*"])
    return Gate(app, frames, access, engine.metrics)
