#include "ctl/capture/skipped.h"

#include <inttypes.h>
#include <net/ethernet.h>

static bool is_same(struct layer one, struct layer other)
{
    return one.kind == other.kind && one.number == other.number;
}

void skipped_count(struct skipped *skipped, struct layer layer)
{
    if (layer.kind == LAYER_ETHERTYPE && layer.number <= ETHERMTU)
        layer.number = 0;
    size_t at = 0;
    while (at < skipped->kind_count && !is_same(skipped->kinds[at].layer, layer))
        at++;
    if (at == SKIPPED_KINDS) {
        skipped->others++;
        return;
    }
    skipped->kind_count = MAX(skipped->kind_count, at + 1);
    skipped->kinds[at].layer = layer;
    skipped->kinds[at].count++;
}

static void add_name(struct text *out, struct layer layer)
{
    static const struct {
        struct layer layer;
        const char *name;
    } names[] = {
        {{LAYER_IP, 0}, "not IP"},
        {{LAYER_ETHERTYPE, 0}, "LLC"},
        {{LAYER_ETHERTYPE, 0x0806}, "ARP"},
        {{LAYER_ETHERTYPE, 0x22eb}, "ERSPAN"},
        {{LAYER_ETHERTYPE, 0x8809}, "LACP"},
        {{LAYER_ETHERTYPE, 0x8847}, "MPLS"},
        {{LAYER_ETHERTYPE, 0x8863}, "PPPoE discovery"},
        {{LAYER_ETHERTYPE, 0x8864}, "PPPoE"},
        {{LAYER_ETHERTYPE, 0x88cc}, "LLDP"},
        {{LAYER_ETHERTYPE, 0x88e5}, "MACsec"},
        {{LAYER_PROTOCOL, 1}, "ICMP"},
        {{LAYER_PROTOCOL, 2}, "IGMP"},
        {{LAYER_PROTOCOL, 47}, "GRE"},
        {{LAYER_PROTOCOL, 50}, "ESP"},
        {{LAYER_PROTOCOL, 58}, "ICMPv6"},
        {{LAYER_PROTOCOL, 89}, "OSPF"},
        {{LAYER_PROTOCOL, 112}, "VRRP"},
        {{LAYER_PROTOCOL, 115}, "L2TP"},
        {{LAYER_PROTOCOL, 132}, "SCTP"},
    };
    for (size_t i = 0; i < ARRAY_LENGTH(names); i++) {
        if (is_same(names[i].layer, layer)) {
            text_add(out, names[i].name);
            return;
        }
    }
    if (layer.kind == LAYER_ETHERTYPE)
        text_printf(out, "of EtherType 0x%04x", layer.number);
    else
        text_printf(out, "of %s %u", layer.kind == LAYER_LINK ? "link type" : "IP protocol",
                    layer.number);
}

void skipped_describe(const struct skipped *skipped, struct text *out)
{
    for (size_t i = 0; i < skipped->kind_count; i++) {
        text_printf(out, "%s%" PRIu64 " ", i ? ", " : "", skipped->kinds[i].count);
        add_name(out, skipped->kinds[i].layer);
    }
    if (skipped->others > 0)
        text_printf(out, ", %" PRIu64 " of other kinds", skipped->others);
}
