"""Posteriors of generalized linear models with random terms, by self-checking importance sampling.

A *spread* is a standard deviation in the model, such as that of the site effects. A *node* is one set of values of
the unknown spreads. The *effort* is the number of weighted draws.

`problem` states a model and its data, and `families` has the likelihoods. `approximation` finds a normal
approximation for each value of the unknown standard deviations. `sampling` draws from it at the fixed `points`,
and weights the draws by the true posterior. `integral` turns draws into probabilities, and checks their error.
"""
