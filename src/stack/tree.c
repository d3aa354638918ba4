#include "stack/tree.h"

#include <stdlib.h>

static uint32_t find_or_add(struct pb_tree *tree, uint32_t parent, uint32_t spot)
{
    uint64_t key = (uint64_t)parent << 32 | spot;
    uint32_t child = pb_index_get(&tree->children, key);
    if (child)
        return child;
    child = pb_array_add(&tree->nodes, sizeof(struct pb_tree_node));
    if (!child)
        return 0;
    *pb_tree_node(tree, child) = (struct pb_tree_node){.parent = parent, .spot = spot};
    return pb_index_put(&tree->children, key, child) ? child : 0;
}

uint32_t pb_tree_child(struct pb_tree *tree, uint32_t parent, uint32_t spot)
{
    uint32_t child = parent ? pb_tree_node(tree, parent)->latest_child : 0;
    if (child && pb_tree_node(tree, child)->spot == spot)
        return child;
    child = find_or_add(tree, parent, spot);
    if (parent)
        pb_tree_node(tree, parent)->latest_child = child;
    return child;
}

uint32_t pb_tree_number_counted(struct pb_tree *tree)
{
    for (uint32_t number = tree->nodes.count; number > 0; number--) {
        struct pb_tree_node *node = pb_tree_node(tree, number);
        node->exported_as = node->exported_as || node->samples || node->events;
        if (node->exported_as && node->parent)
            pb_tree_node(tree, node->parent)->exported_as = 1;
    }
    uint32_t count = 0;
    for (uint32_t number = 1; number <= tree->nodes.count; number++) {
        struct pb_tree_node *node = pb_tree_node(tree, number);
        node->exported_as = node->exported_as ? ++count : 0;
    }
    return count;
}

void pb_tree_clear(struct pb_tree *tree)
{
    free(tree->nodes.items);
    pb_index_clear(&tree->children);
    *tree = (struct pb_tree){0};
}
