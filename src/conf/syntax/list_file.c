#include "conf/syntax/list_file.h"

#include "conf/syntax/table.h"

void list_file_read(struct loader *loader, const char *path, const struct conf_given *named_at,
                    size_t index,
                    void (*take)(struct loader *loader, const struct statement *line,
                                 const char *folder, void *argument),
                    void *argument)
{
    struct source source = {0};
    if (source_open_include(loader, &source, NULL, named_at->location, path,
                            note_secret(named_at, index)) == 0) {
        struct lexer lexer = lexer_start(loader, &source);
        for (const struct statement *line; (line = lexer_next(&lexer))->kind != STATEMENT_END;) {
            if (line->kind == STATEMENT_CLOSE || line->opens_block)
                loader_error(loader, line->location, "a list file cannot contain { } blocks");
            else if (!line->is_garbled)
                take(loader, line, source.folder, argument);
        }
        lexer_free(&lexer);
    }
    source_close(&source);
}
