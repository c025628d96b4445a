// A Yosys techmap: wide one-hot selections become trees of the ECP5's own multiplexers.
//
// Left to ABC they are sums of products, with a select line for each choice that must reach every
// bit, and the router drowns. Here eight choices share three lines, and no wire between the levels.

(* techmap_celltype = "$pmux" *)
module wide_selection (A, B, S, Y);
    parameter WIDTH = 1;
    parameter S_WIDTH = 1;
    input [WIDTH-1:0] A;  // chosen when no bit of S is set
    input [WIDTH*S_WIDTH-1:0] B;
    input [S_WIDTH-1:0] S;
    output [WIDTH-1:0] Y;

    wire _TECHMAP_FAIL_ = WIDTH < 32 || S_WIDTH < 3;
    wire [1023:0] _TECHMAP_DO_ = "proc; clean";

    localparam BITS = $clog2(S_WIDTH + 1);
    reg [BITS-1:0] index;
    integer i;
    always @* begin
        index = S ? 0 : S_WIDTH;
        for (i = 0; i < S_WIDTH; i = i + 1) index = index | (S[i] ? i : 0);
    end
    \$__tree #(.WIDTH(WIDTH), .N(S_WIDTH + 1)) tree (.D({A, B}), .S(index), .Y(Y));
endmodule

// Word S of the N in D.
module \$__tree (D, S, Y);
    parameter WIDTH = 1;
    parameter N = 1;
    localparam BITS = N > 1 ? $clog2(N) : 1, GROUPS = (N + 7) / 8;
    input [WIDTH*N-1:0] D;
    input [BITS-1:0] S;
    output [WIDTH-1:0] Y;

    genvar i, j;
    generate
        if (N == 1) assign Y = D;
        else if (N == 2) assign Y = S ? D[WIDTH+:WIDTH] : D[0+:WIDTH];
        else if (N > 8) begin
            wire [WIDTH*GROUPS-1:0] chosen;
            for (i = 0; i < GROUPS; i = i + 1) begin : group
                localparam SIZE = N - 8 * i < 8 ? N - 8 * i : 8;
                localparam USED = SIZE > 1 ? $clog2(SIZE) : 1;
                \$__tree #(.WIDTH(WIDTH), .N(SIZE)) lower (
                    .D(D[8*WIDTH*i+:WIDTH*SIZE]), .S(S[USED-1:0]), .Y(chosen[WIDTH*i+:WIDTH]));
            end
            \$__tree #(.WIDTH(WIDTH), .N(GROUPS)) upper (.D(chosen), .S(S[BITS-1:3]), .Y(Y));
        end else begin
            wire [8*WIDTH-1:0] words = D;
            for (i = 0; i < WIDTH; i = i + 1) begin : column
                wire [3:0] pair;
                wire [1:0] four;
                for (j = 0; j < 2 ** (BITS - 1); j = j + 1) begin : pairs
                    LUT4 #(.INIT(16'hCACA)) lut (
                        .A(words[WIDTH*2*j+i]), .B(words[WIDTH*(2*j+1)+i]), .C(S[0]), .D(1'b0),
                        .Z(pair[j]));
                end
                for (j = 0; j < 2 ** (BITS - 2); j = j + 1) begin : fours
                    PFUMX mux (.BLUT(pair[2*j]), .ALUT(pair[2*j+1]), .C0(S[1]), .Z(four[j]));
                end
                if (N > 4) L6MUX21 mux (.D0(four[0]), .D1(four[1]), .SD(S[2]), .Z(Y[i]));
                else assign Y[i] = four[0];
            end
        end
    endgenerate
endmodule
