// What the files of the table of directives share. table.h says how to read a row.
#pragma once

#include "conf/directives/values.h"

#define CHOICES(...) .type = &choice_type, .choices = ((const char *const[]){__VA_ARGS__, NULL})
#define NUMBER(from, to) .type = &number_type, .least = (from), .max = (to)
#define SIZE(from, to) .type = &size_type, .least = (from), .max = (to)
#define TIMEOUT .type = &duration_type, .least = MILLISECOND

extern const struct shape upstream_shape, route_shape, allow_shape, deny_shape, limit_shape,
    accept_proxy_shape, certificate_shape, bind_shape;
