"""The default policy: a model of each action's reward, and a choice by upper confidence bound and softmax."""
