// The stacks of a profile, sharing their outer frames. A node's parent has a lower number than the
// node, and 0 is the parent of the threads.
#ifndef PERFBPF_STACK_TREE_H
#define PERFBPF_STACK_TREE_H

#include "base/index.h"

struct pb_tree_node {
    uint32_t parent, spot;
    uint32_t latest_child; // most stacks go the way that the last one went
    uint32_t exported_as;
    uint64_t samples, events;
};

struct pb_tree {
    struct pb_array nodes;
    struct pb_index children; // by parent and spot
};

static inline struct pb_tree_node *pb_tree_node(const struct pb_tree *tree, uint32_t number)
{
    return (struct pb_tree_node *)tree->nodes.items + number;
}

// Adds the child if it is new. Gives 0 if memory runs out.
uint32_t pb_tree_child(struct pb_tree *tree, uint32_t parent, uint32_t spot);

// Numbers the nodes that have something counted at or below them, and gives how many they are.
uint32_t pb_tree_number_counted(struct pb_tree *tree);

void pb_tree_clear(struct pb_tree *tree);

#endif
