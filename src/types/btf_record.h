#ifndef PERFBPF_TYPES_BTF_RECORD_H
#define PERFBPF_TYPES_BTF_RECORD_H

#include <bpf/btf.h>
#include <stdint.h>

// The size of a `struct btf_type` and of what follows it; 0 for an unknown kind. A search asks this
// of 150,000 records, where a switch would be mispredicted for most.
static inline size_t pb_btf_record_size(const struct btf_type *type)
{
    enum { HEAD = sizeof(struct btf_type), KINDS = 32 };
    static const struct {
        uint8_t fixed, each;
    } SIZES[KINDS] = {
        [BTF_KIND_PTR] = {HEAD, 0},
        [BTF_KIND_FWD] = {HEAD, 0},
        [BTF_KIND_TYPEDEF] = {HEAD, 0},
        [BTF_KIND_VOLATILE] = {HEAD, 0},
        [BTF_KIND_CONST] = {HEAD, 0},
        [BTF_KIND_RESTRICT] = {HEAD, 0},
        [BTF_KIND_FUNC] = {HEAD, 0},
        [BTF_KIND_FLOAT] = {HEAD, 0},
        [BTF_KIND_TYPE_TAG] = {HEAD, 0},
        [BTF_KIND_INT] = {HEAD + sizeof(__u32), 0},
        [BTF_KIND_VAR] = {HEAD + sizeof(__u32), 0},
        [BTF_KIND_DECL_TAG] = {HEAD + sizeof(__u32), 0},
        [BTF_KIND_ARRAY] = {HEAD + sizeof(struct btf_array), 0},
        [BTF_KIND_STRUCT] = {HEAD, sizeof(struct btf_member)},
        [BTF_KIND_UNION] = {HEAD, sizeof(struct btf_member)},
        [BTF_KIND_ENUM] = {HEAD, sizeof(struct btf_enum)},
        [BTF_KIND_ENUM64] = {HEAD, 3 * sizeof(__u32)},
        [BTF_KIND_FUNC_PROTO] = {HEAD, sizeof(struct btf_param)},
        [BTF_KIND_DATASEC] = {HEAD, sizeof(struct btf_var_secinfo)},
    };
    unsigned kind = btf_kind(type);
    return kind < KINDS ? SIZES[kind].fixed + (size_t)btf_vlen(type) * SIZES[kind].each : 0;
}

#endif
