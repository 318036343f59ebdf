"""Adding the somvoc page to a running dashboard. All use of Dask's internal API is here."""

from typing import Any


def register_dashboard_page(dask_scheduler: Any) -> bool:
    """Add the page if it is absent, and return whether the scheduler has a dashboard."""
    applications = dask_scheduler.http_application.applications
    paths = {path for application in applications for path in getattr(application, "app_paths", ())}
    if "/status" in paths and "/somvoc" not in paths:
        from distributed.dashboard.core import BokehApplication

        from .dashboard_page import build_dashboard_page

        pages, prefix = {"/somvoc": build_dashboard_page}, applications[-1].prefix
        application = BokehApplication(pages, dask_scheduler, prefix=prefix)
        dask_scheduler.http_application.add_application(application)
        application.initialize(dask_scheduler.loop)
        application.start()
    return "/status" in paths
