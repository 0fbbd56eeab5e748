// What `api.cpp` needs of `kernels/`, which is compiled once for each instruction set.
#pragma once
#include <stdexcept>
#include <string>
#include <vector>

#include "eform.h"

struct eform_model {
    eform_description description{};
    double reference_energies[EFORM_ELEMENTS] = {};  // too large for the networks' floats

    virtual ~eform_model() = default;
    virtual void add_member(const eform_weights& weights) = 0;
};

// Each method is the function of that name in `eform.h`.
struct eform_workspace {
    virtual ~eform_workspace() = default;
    virtual void evaluate(const eform_model&, const eform_crystals&, int threads,
                          const int32_t* stop, const eform_results&) = 0;
    virtual void evaluate_domain(const eform_model&, const eform_domain&, int threads,
                                 const eform_domain_results&) = 0;
    virtual const std::vector<eform_pair>& find_pairs(const eform_crystals&, const eform_radius&,
                                                      uint8_t* refused, float* radii) = 0;
    virtual void step_forward(const eform_weights&, bool bf16, const eform_slot_graph&, int threads,
                              float* energies, float* by_vector, float* by_radius) = 0;
    virtual void step_backward(const float* seeds, const float* along_vector,
                               const float* along_radius, float* gradients) = 0;
    virtual void orthogonalise(float* matrices, int count, int rows, int columns,
                               const eform_iteration&, int threads) = 0;
};

namespace eform {

struct Kernels {
    const char* name;
    eform_model* (*new_model)();
    eform_workspace* (*new_workspace)();
};

struct Stopped {};

inline void require(bool holds, const char* message) {
    if (!holds) throw std::invalid_argument(message);
}

// Fills an empty model.
void read_model_file(const char* path, eform_model& model);

}  // namespace eform
