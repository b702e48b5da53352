"""Each request computes for as many milliseconds as its query says."""

import time

from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.http import HttpRequest, HttpResponse
from django.urls import path


def compute(request: HttpRequest) -> HttpResponse:
    end = time.thread_time() + float(request.GET["ms"]) / 1000
    while time.thread_time() < end:
        sum(range(1000))
    return HttpResponse("ok")


urlpatterns = [path(route, compute) for route in ("item", "search", "report")]
settings.configure(
    ALLOWED_HOSTS=["*"],
    MIDDLEWARE=["django.middleware.common.CommonMiddleware"],
    ROOT_URLCONF=__name__,
    SECRET_KEY="unused",
)
app = get_wsgi_application()
