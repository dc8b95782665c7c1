// The prepared statements of one MySQL connection.
#pragma once

#include "decode/mysql_parameters.h"

// In MariaDB this id means the latest statement, so that a client need not wait for the real one.
#define MYSQL_LATEST_STATEMENT UINT32_MAX

struct mysql_statement {
    uint64_t key; // the server's id, or a larger number until the server has given one
    struct text text, shape;
    struct mysql_parameters parameters;
    bool may_hold_password;
    bool is_doubtful; // its id came from an answer that may be another request's
};

// A zeroed one is empty. When it is full, the lowest ids are forgotten.
struct mysql_statements {
    struct mysql_statement **sorted;
    size_t count, bytes;
    uint64_t added, latest_key;
};

// Takes over the texts of `described`. Returns the key, or 0 when out of memory.
uint64_t mysql_statements_add(struct mysql_statements *statements,
                              struct mysql_statement *described, struct bytes sql);

// Records the server's answer.
void mysql_statements_set_id(struct mysql_statements *statements, uint64_t key, uint32_t id,
                             size_t parameter_count, bool is_doubtful);

// Both take a key or MYSQL_LATEST_STATEMENT.
struct mysql_statement *mysql_statements_find(const struct mysql_statements *statements,
                                              uint64_t key);
void mysql_statements_remove(struct mysql_statements *statements, uint64_t key);

// Removes those without a sure id, or declares the doubtful ids sure.
void mysql_statements_remove_unsure(struct mysql_statements *statements);
void mysql_statements_confirm(struct mysql_statements *statements);

// For when commands were missed, which may have changed the types and the latest statement.
void mysql_statements_forget_types(struct mysql_statements *statements);

void mysql_statements_clear(struct mysql_statements *statements);
