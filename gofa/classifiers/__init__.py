"""Classifiers that score a question's choices from the texts, edges and known labels around its nodes.

A `Query` is expanded by random `walks` into `NeighborhoodFeatures`, which `choice_features` compares with each choice.
A `TaskClassifier` is a weighted sum of those features, and a `ChoiceScorer` holds all classifiers of a model.
"""
