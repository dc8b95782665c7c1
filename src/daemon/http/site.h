// What an HTTP port serves.
#pragma once

#include <string.h>

#include "spliced/base/text.h"

struct daemon;
struct http_service;

#define PLAIN_TEXT "text/plain; charset=utf-8"

// A GET or a HEAD.
struct http_request {
    const char *path;
    const char *host, *password; // or NULL
};

struct http_reply {
    unsigned status;
    const char *type;
    struct bytes body; // static
    bool is_report;    // the body is the site's report
};

struct http_site {
    // On the HTTP thread.
    struct http_reply (*answer)(struct http_service *service, const struct http_request *request);
    // On the main thread.
    void (*write_report)(struct daemon *daemon, struct text *out);
};

static inline struct http_reply http_text_reply(unsigned status, const char *text)
{
    return (struct http_reply){.status = status, .type = PLAIN_TEXT, .body = {text, strlen(text)}};
}
