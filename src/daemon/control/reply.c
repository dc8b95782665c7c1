#include "daemon/control/reply.h"

void control_reply(struct request *request, json_t *reply)
{
    text_add_json(&request->reply, reply);
    text_add(&request->reply, "\n");
    request_reply(request);
}

void control_refuse(struct request *request, const char *format, ...)
{
    AUTO_TEXT struct text message = {0};
    va_list arguments;
    va_start(arguments, format);
    text_vprintf(&message, format, arguments);
    va_end(arguments);
    control_reply(request, json_with(json_object(), "error", json_text(text_string(&message))));
}
