// Shared by the tables of directives. syntax/table.h explains how to read a row.
#pragma once

#include "conf/directives/values.h"

#define CHOICES(...) .type = &choice_type, .choices = ((const char *const[]){__VA_ARGS__, NULL})
#define NUMBER(from, to) .type = &number_type, .min = (from), .max = (to)
#define SIZE(from, to) .type = &size_type, .min = (from), .max = (to)
#define BYTES .type = &bytes_type, .is_binary = true
#define TIMEOUT .type = &duration_type, .min = MILLISECOND

extern const struct shape upstream_shape, route_shape, allow_shape, deny_shape, limit_shape,
    accept_proxy_shape, certificate_shape, bind_shape, datagram_shape, status_page_shape,
    check_shape;

// Reports what is wrong between the checks and the rest of their upstream.
void finish_checks(struct loader *loader, const struct upstream_conf *upstream);

// Fills `listener->datagrams` and `listener->relay.coalesce`. `field` is the row of `datagrams`.
void datagrams_resolve(struct loader *loader, const struct field *field,
                       struct listen_conf *listener);
