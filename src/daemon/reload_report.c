#include "daemon/reload_report.h"

// Null if the text is empty.
static const char *optional(const struct text *text)
{
    return text->length ? text->data : NULL;
}

void reload_log_changes(const struct conf_diff *diff)
{
    for (size_t i = 0; i < diff->count; i++) {
        const struct conf_difference *item = &diff->items[i];
        log_event(LOG_LEVEL_INFO,
                  LOG_EVENT("conf_change", LOG_WORD("action", diff_action_word(item->action)),
                            LOG_WORD("kind", item->kind), LOG_TEXT("block", optional(&item->block)),
                            LOG_TEXT("from", optional(&item->from)),
                            LOG_TEXT("to", optional(&item->to))),
                  "conf: %s", text_string(&item->description));
    }
    if (diff->omitted)
        log_info("conf: and %zu more changes", diff->omitted);
}

json_t *reload_reply_with_changes(json_t *reply, const struct conf_diff *diff)
{
    json_t *changes = json_array();
    for (size_t i = 0; i < diff->count; i++) {
        const struct conf_difference *item = &diff->items[i];
        json_t *one =
            json_pack("{ssss}", "action", diff_action_word(item->action), "kind", item->kind);
        one = json_with(one, "block", json_text(optional(&item->block)));
        one = json_with(one, "from", json_text(optional(&item->from)));
        one = json_with(one, "to", json_text(optional(&item->to)));
        one = json_with(one, "text", json_text(text_string(&item->description)));
        changes = json_appended(changes, one);
    }
    return json_with(json_with(reply, "changes", changes), "changes_omitted",
                     json_count(diff->omitted));
}
