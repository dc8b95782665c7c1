#include "daemon/http/endpoints.h"

#include "daemon/http/metrics.h"

static struct http_reply answer_health(struct http_service *service)
{
    if (service->is_draining)
        return http_text_reply(503, "draining\n");
    if (http_service_finds_main_loop_stuck(service))
        return http_text_reply(503, "the main loop is stuck\n");
    return http_text_reply(200, "ok\n");
}

static struct http_reply answer(struct http_service *service, const struct http_request *request)
{
    if (strcmp(request->path, "/metrics") == 0)
        return (struct http_reply){
            .status = 200, .type = "text/plain; version=0.0.4; charset=utf-8", .is_report = true};
    if (strcmp(request->path, "/healthz") == 0)
        return answer_health(service);
    return http_text_reply(404, "spliced serves /metrics and /healthz\n");
}

const struct http_site metrics_site = {.answer = answer, .write_report = metrics_write};
