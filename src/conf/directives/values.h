// The types of value that a field can hold.
#pragma once

#include "conf/syntax/table.h"

// Each comment gives the C type in which the value is stored.
extern const struct value_type number_type;          // any unsigned integer
extern const struct value_type size_type;            // uint64_t
extern const struct value_type duration_type;        // nanoseconds; takes `off`
extern const struct value_type percent_type;         // unsigned, in millionths
extern const struct value_type choice_type;          // an enum
extern const struct value_type name_type;            // const char *
extern const struct value_type upstream_name_type;   // the same, without ':' or '/'
extern const struct value_type path_type;            // const char *, absolute
extern const struct value_type pem_path_type;        // the same, of a certificate or key
extern const struct value_type pid_path_type;        // a path; warns if it looks like a keyword
extern const struct value_type mirror_path_type;     // the same
extern const struct value_type control_path_type;    // the same, or "off"
extern const struct value_type log_path_type;        // the same, or "off", "stdout" or syslog
extern const struct value_type log_target_type;      // "stderr" or "syslog:TARGET"
extern const struct value_type user_type;            // const char *
extern const struct value_type metrics_address_type; // const struct address_spec *; NULL for `off`
extern const struct value_type cidr_type;            // struct cidr
extern const struct value_type bind_address_type;    // struct address_spec
extern const struct value_type server_address_type;  // the same, but never a wildcard
extern const struct value_type target_type;          // struct target_conf
extern const struct value_type source_type;          // struct endpoint
extern const struct value_type resolver_type;        // struct endpoint
extern const struct value_type balance_type;         // enum balance
extern const struct value_type send_proxy_type;      // an upstream_conf's send_proxy
extern const struct value_type bytes_type;           // struct bytes
extern const struct value_type argument_type;        // const char *
extern const struct value_type program_type;         // const char *, absolute
extern const struct value_type http_path_type;       // const char *
extern const struct value_type http_word_type;       // const char *
extern const struct value_type http_header_type;     // const char *
extern const struct value_type status_set_type;      // struct status_set
extern const struct value_type domain_type;          // const char *: a name in DNS, or "."
extern const struct value_type record_type_type;     // uint16_t, as in a DNS query
extern const struct value_type host_type;            // const char *: a host name or an IP
extern const struct value_type sni_pattern_type;     // const char *, normalized
extern const struct value_type prefix_type;          // struct bytes
extern const struct value_type alpn_type;            // struct bytes
extern const struct value_type alpn_list_type;       // struct bytes, as on the wire
extern const struct value_type client_set_type;      // struct client_set
extern const struct value_type source_list_type;     // struct source_list
extern const struct value_type rate_type;            // as number_type
extern const struct value_type bandwidth_type;       // as size_type

// Helpers for the files that define types.
//
// Stores a newly allocated string, or returns -ENOMEM if it is NULL.
int value_keep(const char *string, const char **value, struct failure *failure);
// The absolute form of the path that begins at `start` in the word, or NULL if memory ran out.
const char *value_path(const struct value_input *input, size_t start, struct arena *arena);
void value_print_string(const struct field *field, const void *value, struct text *out);
