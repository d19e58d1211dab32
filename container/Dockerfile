# Adds the runtime and the bundle to the platform's image. Build it from the checkout's root: see
# container/README.md.

# There is no default, since the image must be of your Helm chart's version. Name it with its digest.
ARG PLATFORM_IMAGE
FROM ${PLATFORM_IMAGE}

ARG TORCH=cu130
ENV ECLCC_ECLBUNDLE_PATH=/opt/hpcc-dl-bundles/

USER root
RUN --mount=type=bind,target=/tmp/DeepLearning /tmp/DeepLearning/container/add-runtime.sh "$TORCH"
USER hpcc

# The chart makes all but /tmp and the working folder read-only.
ENV XDG_CACHE_HOME=/tmp/cache KERAS_HOME=/tmp/cache/keras HPCC_DL_SPOOL=/tmp
