#ifndef PERFBPF_TYPES_BTF_RECORD_H
#define PERFBPF_TYPES_BTF_RECORD_H

#include <bpf/btf.h>

// The size of a `struct btf_type` and of what follows it; 0 for an unknown kind.
static inline size_t pb_btf_record_size(const struct btf_type *type)
{
    size_t count = btf_vlen(type);
    switch (btf_kind(type)) {
    case BTF_KIND_PTR:
    case BTF_KIND_FWD:
    case BTF_KIND_TYPEDEF:
    case BTF_KIND_VOLATILE:
    case BTF_KIND_CONST:
    case BTF_KIND_RESTRICT:
    case BTF_KIND_FUNC:
    case BTF_KIND_FLOAT:
    case BTF_KIND_TYPE_TAG:
        return sizeof *type;
    case BTF_KIND_INT:
    case BTF_KIND_VAR:
    case BTF_KIND_DECL_TAG:
        return sizeof *type + sizeof(__u32);
    case BTF_KIND_ARRAY:
        return sizeof *type + sizeof(struct btf_array);
    case BTF_KIND_STRUCT:
    case BTF_KIND_UNION:
        return sizeof *type + count * sizeof(struct btf_member);
    case BTF_KIND_ENUM:
        return sizeof *type + count * sizeof(struct btf_enum);
    case BTF_KIND_ENUM64:
        return sizeof *type + count * 3 * sizeof(__u32);
    case BTF_KIND_FUNC_PROTO:
        return sizeof *type + count * sizeof(struct btf_param);
    case BTF_KIND_DATASEC:
        return sizeof *type + count * sizeof(struct btf_var_secinfo);
    default:
        return 0;
    }
}

#endif
