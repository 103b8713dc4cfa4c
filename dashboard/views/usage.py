from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import render

from dashboard.charts import usage_chart
from dashboard.views.common import as_chart, number_parameter
from runs.queries.usage import PERIODS, SPLITS, usage_over

DEFAULT_DAYS = 30


def usage(request: HttpRequest) -> HttpResponse:
    used = usage_over(_days(request))
    tables = {split: [(key[0], tally) for key, tally in used.by(split).items()] for split in (*SPLITS[1:], "day")}
    context = {"total": used.total, "tables": tables, "days": _days(request), "periods": PERIODS}
    return render(request, "usage.html", context | {"split": _split(request), "splits": SPLITS[1:]})


def chart(request: HttpRequest) -> JsonResponse:
    return as_chart(usage_chart(usage_over(_days(request)), _split(request)))


def _days(request: HttpRequest) -> int:
    return min(number_parameter(request, "days") or DEFAULT_DAYS, max(PERIODS))


def _split(request: HttpRequest) -> str:
    return split if (split := request.GET.get("by", "")) in SPLITS[1:] else "purpose"
