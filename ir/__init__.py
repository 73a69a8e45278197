"""What a diagram means: a flat, typed graph of array operations.

A `Node` is a primitive applied to other nodes. Nodes are interned, so equal subterms are one object and `is`
decides equality. Every value has an optional row axis (nodes, edges, graphs) and feature axes. Only `gather` and
`segment` move data between rows, along an `IndexMap`, and each is the other's reverse. An adjacency is no value:
it is a pair of index maps and an ordinary edge value. So the paper's layer `A @ x @ W` is

    v0 : [edges(A)]    = weights A
    v1 : [edges(A), 1] = reshape v0
    v2 : [edges(A), k] = broadcast v1
    v3 : [n, k]        = data x
    v4 : [edges(A), k] = gather[src] v3
    v5 : [edges(A), k] = mul v2 v4
    v6 : [n, k]        = segment[sum, dst] v5
    v7 : [k, l]        = param W
    v8 : [n, l]        = dense v6 v7

Operands of a pointwise primitive have one type: `build` inserts the broadcasts. Truth values are 0 and 1.
`reverse` maps such a graph to the graph of its derivative, and `interpret` gives either its value in NumPy.
"""
