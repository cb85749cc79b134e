"""The softmax over each point's impostors: dense tiles of distances, and sums over them."""
