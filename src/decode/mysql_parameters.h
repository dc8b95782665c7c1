// Shows the binary values of MySQL's prepared statements and query attributes.
#pragma once

#include "decode/mysql_packet.h"

struct mysql_parameter {
    uint8_t type;
    bool is_unsigned;
    bool has_long_data; // its value was sent ahead
};

// A client sends the types once, and again only when they change.
struct mysql_parameters {
    struct mysql_parameter *each;
    size_t count;
    bool has_types;
};

// Each reads values from `fields` and appends them to `shown`. It returns false if they cannot be
// read for another reason than their being cut short.

// With `has_names`, `count` includes the query attributes that follow the parameters.
bool mysql_show_parameters(struct mysql_parameters *parameters, uint64_t count, bool has_names,
                           struct mysql_fields *fields, struct text *shown);
bool mysql_show_bulk(struct mysql_parameters *parameters, bool has_types,
                     struct mysql_fields *fields, struct text *shown);
