# @package _global_
# The values of train.yaml as they stand. Every other recipe starts from them.
{}
