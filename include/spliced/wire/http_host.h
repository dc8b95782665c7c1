// Finds the host that the first HTTP/1 request of a stream asks for.
#pragma once

#include "spliced/wire/server_name.h"

#define HTTP_HEAD_LONGEST (64 * KIB)

enum http_host_stage {
    HTTP_HOST_IN_METHOD,
    HTTP_HOST_IN_TARGET,
    HTTP_HOST_IN_VERSION,
    HTTP_HOST_IN_HEADERS,
    HTTP_HOST_DONE,
};

// Starts zeroed.
struct http_host {
    enum http_host_stage stage;
    // Empty until HTTP_HOST_DONE, and then if the stream is not HTTP/1 or names no single host.
    struct server_name_text name;

    size_t scanned, part_at; // the part is the word or the header line that is being read
    struct server_name_text in_target, in_header;
};

// `input` is everything that the client has sent. Each call resumes where the last one stopped.
void http_host_read(struct http_host *host, struct bytes input);
