// The network's weights, in the order and with the padding that `weights.py` gives them.
#pragma once
#include "product.h"

constexpr int RADIAL_SIZE = 32, ELEMENT_ROWS = 128, MAX_DEGREE = 8;

// As `Shape` in `weights.py`. The widths and the channels include their padding.
struct Shape {
    int32_t blocks, unpadded_width, width, edge_width, channels, degree, cell_mean, bf16;

    int hidden_width() const { return 2 * width; }
    int invariants() const { return degree * channels; }
    int harmonics() const { return degree * (degree + 2); }
};

// Weights that are looked up or added, not multiplied.
struct Table {
    Rows rows;
    int64_t offset = 0;

    Rows repeated() const { return {rows.data, 0}; }
    Rows gradient(float* gradients) const { return {gradients + offset, rows.stride}; }
};

struct BlockWeights {
    Layer receive, send, edge_in, angle_in, angle_out, edge_hidden, edge_out;
    Layer atom_in, total_in, state_in, atom_out;
    Table receive_bias, atom_bias;
};

class Weights {
    Arena arena;

public:
    Shape shape{};
    int64_t count = 0;
    Table elements, readout_bias, readout, offsets, core_radii;
    Layer radius_embedding, edge_embedding, readout_hidden;
    std::vector<BlockWeights> blocks;

    void set(const Shape& new_shape, const float* joined) {
        shape = new_shape, count = 0;
        arena.reset();
        auto table = [&](int rows, int columns) {
            const Table next{arena.rows(rows, columns), count};
            std::copy_n(joined + count, rows * columns, next.rows.data);
            count += rows * columns;
            return next;
        };
        auto layer = [&](int outputs, int inputs) {
            const Rows matrix{const_cast<float*>(joined) + count, inputs};
            const Layer next{{arena, matrix, inputs, outputs, true, bool(shape.bf16)},
                             {arena, matrix, outputs, inputs, false, bool(shape.bf16)},
                             count};
            count += outputs * inputs;
            return next;
        };
        const int atom = shape.width, edge = shape.edge_width, hidden = shape.hidden_width();
        elements = table(ELEMENT_ROWS, atom);
        radius_embedding = layer(atom, RADIAL_SIZE);
        edge_embedding = layer(edge, RADIAL_SIZE);
        readout_hidden = layer(atom, atom);
        readout_bias = table(1, atom);
        readout = table(1, atom);
        offsets = table(ELEMENT_ROWS, 1);
        core_radii = table(ELEMENT_ROWS, 1);
        blocks.resize(shape.blocks);
        for (BlockWeights& block : blocks) {
            block.receive = layer(edge, atom);
            block.receive_bias = table(1, edge);
            block.send = layer(edge, atom);
            block.edge_in = layer(edge, edge);
            block.angle_in = layer(shape.channels, edge);
            block.angle_out = layer(edge, shape.invariants());
            block.edge_hidden = layer(edge, edge);
            block.edge_out = layer(edge, edge);
            block.atom_in = layer(hidden, atom);
            block.total_in = layer(hidden, edge);
            block.atom_bias = table(1, hidden);
            block.atom_out = layer(atom, hidden);
            if (shape.cell_mean) block.state_in = layer(hidden, atom);
        }
    }
};
