"""Plans for Gibbs sampling: collapsed blocks, tree blocks, gates and pairwise MRFs."""
