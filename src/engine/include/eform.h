/* eform's engine: energies, forces and virials from a model file. Lengths are in Å, energies in eV.
 *
 * Threads may share a model. A workspace is working memory, and serves one call at a time.
 * Arrays are in row-major order. No result depends on `threads`, which is the most that a call
 * starts; they end with the call. */
#ifndef EFORM_H
#define EFORM_H
#include <stdint.h>

#if defined(EFORM_BUILDING) && defined(_WIN32)
#define EFORM_API __declspec(dllexport)
#elif defined(EFORM_BUILDING)
#define EFORM_API __attribute__((visibility("default")))
#else
#define EFORM_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* It grows with each change to this file. `eform_interface` gives the library's own. */
#define EFORM_INTERFACE 1
/* Arrays over the elements go by atomic number, and leave entry 0 unused. */
#define EFORM_ELEMENTS 119

typedef enum { EFORM_OK, EFORM_BAD_INPUT, EFORM_OUT_OF_MEMORY, EFORM_STOPPED } eform_status;
typedef struct eform_model eform_model;
typedef struct eform_workspace eform_workspace;

EFORM_API int32_t eform_interface(void);
/* Why this thread's last call failed. */
EFORM_API const char* eform_error(void);
/* The build in use: baseline, avx2, avx512 or neon. It is the processor's best, unless the
 * environment's EFORM_INSTRUCTIONS names another. NULL, with an error, if that one cannot run. */
EFORM_API const char* eform_instructions(void);

EFORM_API eform_status eform_new_workspace(eform_workspace** workspace);
EFORM_API void eform_free_workspace(eform_workspace* workspace);

/* ---- Models ---- */

typedef struct {
    int32_t blocks, width, edge_width, angle_channels, degree, cell_mean;
} eform_network;

/* An atom's smooth radius holds at most `neighbors` others, and is below `max_radius`. */
typedef struct {
    int32_t neighbors;
    double shell_width, max_radius;
} eform_radius;

typedef struct {
    eform_network network;
    eform_radius radius;
    int32_t members;    /* the results are the mean over this many networks */
    int32_t halo_width; /* floats in a row of `eform_domain`'s exchanges */
    uint8_t knows[EFORM_ELEMENTS], knows_forces; /* what it was trained on */
} eform_description;

/* A tensor of one dimension has one row. */
typedef struct {
    char name[48];
    int64_t rows, columns;
} eform_tensor;

/* One network's state dict. `values` holds the `count` tensors end to end. */
typedef struct {
    eform_network network;
    int32_t count;
    const eform_tensor* tensors;
    const float* values;
} eform_weights;

/* Reads a model of energies from its safetensors file. */
EFORM_API eform_status eform_load(const char* path, eform_model** model);
/* Copies one network, which then takes every element. */
EFORM_API eform_status eform_new_model(const eform_weights* weights, const eform_radius* radius,
                                       eform_model** model);
EFORM_API void eform_free_model(eform_model* model);
EFORM_API void eform_describe(const eform_model* model, eform_description* description);
/* 0 if the symbol is no element's. */
EFORM_API int32_t eform_atomic_number(const char* symbol);

/* ---- Whole structures ---- */

typedef struct {
    int32_t count;
    const int64_t* sizes;    /* [count]: the atoms of each structure */
    const int64_t* numbers;  /* [atoms]: the structures' atomic numbers, end to end */
    const double* positions; /* [atoms][3] */
    const double* cells;     /* [count][3][3]: each row is a lattice vector */
    const uint8_t* periodic; /* [count][3] */
} eform_crystals;

/* A structure with an unknown element, overlapping atoms or a flat cell is `refused`: its results
 * mean nothing, and the others' hold. */
typedef struct {
    uint8_t* refused; /* [count] */
    double* energies; /* [atoms] */
    double* features; /* [count][members][width], or NULL: the mean of the last hidden layer */
    double* forces;   /* [atoms][3], or NULL for energies alone */
    double* virials;  /* [count][3][3]: dE/dstrain. It is needed with `forces` */
} eform_results;

/* `stop` may be NULL. Once another thread makes it non-zero, the call ends with EFORM_STOPPED. */
EFORM_API eform_status eform_evaluate(eform_workspace* workspace, const eform_model* model,
                                      const eform_crystals* crystals, int32_t threads,
                                      const int32_t* stop, const eform_results* results);

/* ---- One process's part of a structure ---- */

/* The `owned` atoms come first. The `ghosts` after them are copies of other processes' atoms, or
 * periodic images. `share` and `collect` get [owned + ghosts][halo_width] floats. Each is called
 * once for every block of every member, on the calling thread, even where there are no atoms. */
typedef struct {
    int32_t owned, ghosts;
    const int32_t* numbers;          /* [owned + ghosts] */
    const double* positions;         /* [owned + ghosts][3] */
    const int32_t* neighbor_counts;  /* [owned] */
    const int32_t* const* neighbors; /* [owned]: each lists all other atoms within `reach` */
    int32_t index_mask;              /* the bits of an entry that are the index; -1 for all */
    double reach; /* max_radius + shell_width always serves; too short a one is an error */
    void (*share)(void* context, float* rows);   /* copies each owner's row to its ghosts */
    void (*collect)(void* context, float* rows); /* adds each ghost's row to its owner's */
    void* context;
} eform_domain;

/* A ghost's force and virial are still to be added to its owner's. Virials are dE/dstrain, in the
 * order xx, yy, zz, xy, xz, yz. Each pair's is halved between its two atoms. */
typedef struct {
    double* energies;     /* [owned] */
    double* forces;       /* [owned + ghosts][3] */
    double* virial;       /* [6] */
    double* atom_virials; /* [owned + ghosts][6], or NULL */
} eform_domain_results;

/* It refuses a model with `cell_mean`, whose atoms all see each other. */
EFORM_API eform_status eform_evaluate_domain(eform_workspace* workspace, const eform_model* model,
                                             const eform_domain* domain, int32_t threads,
                                             const eform_domain_results* results);

/* ---- Training, for eform's Python package ---- */

/* A pair within R + w. It acts through its edge, if it has one, and through its receiver's R. */
typedef struct {
    int32_t receiver, sender;
    float vector[3];
    float radius_slope; /* dR/dr */
    uint8_t is_edge;
} eform_pair;

/* The arrays of a `CrystalGraph`. Nodes after the last crystal's are padding, and are left alone.
 */
typedef struct {
    int32_t crystals, slots;
    const int64_t *sizes, *numbers, *sender;
    const float *atom_share, *radius, *vector;
} eform_slot_graph;

/* A Newton-Schulz step multiplies X by a + b·G + c·G², where G = XᵀX. */
typedef struct {
    int32_t steps;
    float a, b, c;
} eform_iteration;

/* Whether the processor multiplies in bf16. */
EFORM_API int32_t eform_has_bf16(void);
/* The search alone. `radii` is [atoms]. `pairs` stays valid until the workspace's next call. */
EFORM_API eform_status eform_find_pairs(eform_workspace* workspace, const eform_crystals* crystals,
                                        const eform_radius* radius, uint8_t* refused, float* radii,
                                        int64_t* count, const eform_pair** pairs);
/* Each node's energy and, unless they are NULL, the sum's derivatives by the graph's vectors and
 * radii. All start at zero. With `bf16`, the factors of matrix products are rounded to that. */
EFORM_API eform_status eform_step_forward(eform_workspace* workspace, const eform_weights* weights,
                                          int32_t bf16, const eform_slot_graph* graph,
                                          int32_t threads, float* energies, float* by_vector,
                                          float* by_radius);
/* From a loss's derivatives by those outputs to its `gradients`, which are laid out like the
 * weights' `values` and start at zero. */
EFORM_API eform_status eform_step_backward(eform_workspace* workspace, const float* seeds,
                                           const float* along_vector, const float* along_radius,
                                           float* gradients);
/* In place, for [count][rows][columns] matrices whose norms are at most 1. */
EFORM_API eform_status eform_orthogonalise(eform_workspace* workspace, float* matrices,
                                           int32_t count, int32_t rows, int32_t columns,
                                           const eform_iteration* iteration, int32_t threads);

#ifdef __cplusplus
}
#endif
#endif
